-- What people asked for, and warnings: the marks of the console's time bar. The condition is the store's `is_asked!` or
-- its `is_warning!`, and the index is used only while they say the same.

CREATE INDEX history_marked ON troupe.history (revision)
WHERE ((api_group, resource) NOT IN (('', 'events'), ('coordination.k8s.io', 'leases'))
        AND author NOT LIKE 'system:troupe:%' AND author NOT LIKE 'system:node:%')
    OR (api_group = '' AND resource = 'events' AND verb <> 'deleted' AND strpos(body, '"type":"Warning"') > 0);
