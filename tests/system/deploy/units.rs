//! The systemd units, as systemd reads them.

use super::DEPLOY;
use crate::harness::*;

#[test]
fn systemd_finds_no_fault_in_the_units() {
    sealed(|host| {
        // It only warns of a key that it does not know, so silence is what counts.
        let remarks = host.run(format!(
            "mount --rbind /run/bin /usr/local/bin
             cp -r {DEPLOY}/systemd/. /etc/systemd/system
             systemd-analyze verify --recursive-errors=no troupe{{,-node,-pods,-nats}}.service \
                 troupe@{{store,api,controllers,scheduler}}.service 2>&1 || echo 'it failed'"
        ));
        assert_eq!(remarks, "");
    });
}
