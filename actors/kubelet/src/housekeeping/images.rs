//! Removes unused images when the disk fills, the longest unused first, and lists the largest for the scheduler.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::ContainerImage;
use tokio::time::Instant;

use super::Housekeeper;
use crate::Tuning;
use crate::error::Result;
use crate::host::{self, FileSystem};
use crate::runtime::cri;

const MAX_LISTED: usize = 50;

pub struct ImageCollector {
    /// An image that has just been pulled is about to be used.
    least_age: Duration,
    /// When each image was last in use, or first seen.
    last_used: HashMap<String, Instant>,
}

impl ImageCollector {
    pub fn new(tuning: &Tuning) -> Self {
        Self { least_age: Duration::from_secs(tuning.image_min_age_seconds), last_used: HashMap::new() }
    }

    /// `urgently` removes all that may be removed.
    pub async fn collect(&mut self, keeper: &Housekeeper, urgently: bool) -> Result<()> {
        let tuning = &keeper.host.settings.tuning;
        let (mut images, containers) = tokio::try_join!(keeper.runtime.images(), keeper.runtime.containers(None))?;
        let used =
            containers.into_iter().flat_map(|it| [it.image_ref, it.image_id, it.image.unwrap_or_default().image]);
        let disk = FileSystem::at(&keeper.host.layout.images())?.bytes;
        let above = |percent: u8| disk.used() - disk.total / 100 * i64::from(percent);
        let to_free = match above(tuning.image_gc_high_percent) > 0 && tuning.image_gc_high_percent < 100 {
            _ if urgently => i64::MAX,
            true => above(tuning.image_gc_low_percent),
            false => 0,
        };
        for id in self.choose(&images, &used.collect(), to_free, Instant::now()) {
            keeper.runtime.remove_image(&id).await?;
            images.retain(|image| image.id != id);
        }
        images.sort_by_key(|image| (Reverse(image.size), image.id.clone()));
        let listed = images.into_iter().take(MAX_LISTED).map(|image| ContainerImage {
            names: Some([image.repo_digests, image.repo_tags].concat()).filter(|names| !names.is_empty()),
            size_bytes: Some(host::signed(image.size)),
        });
        keeper.findings.update(|it| it.images = listed.collect());
        Ok(())
    }

    fn choose(&mut self, images: &[cri::Image], used: &HashSet<String>, to_free: i64, now: Instant) -> Vec<String> {
        let last_used =
            |image: &cri::Image| self.last_used.get(&image.id).filter(|_| !used.contains(&image.id)).copied();
        self.last_used = images.iter().map(|image| (image.id.clone(), last_used(image).unwrap_or(now))).collect();
        // An image with no digest was imported, and there may be nowhere to get it from again.
        let replaceable = images.iter().filter(|image| !image.pinned && !image.repo_digests.is_empty());
        let mut idle: Vec<_> = replaceable.filter_map(|image| Some((*self.last_used.get(&image.id)?, image))).collect();
        idle.retain(|(since, _)| *since < now && now - *since >= self.least_age);
        idle.sort_by_key(|(since, _)| *since);
        let mut freed = 0i64;
        let needed = idle.into_iter().take_while(|(_, image)| {
            let before = freed;
            freed = freed.saturating_add(host::signed(image.size));
            before < to_free
        });
        needed.map(|(_, image)| image.id.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_unused_go_first_and_only_as_many_as_needed() {
        let image =
            |id: &str| cri::Image { id: id.into(), size: 10, repo_digests: vec![id.into()], ..Default::default() };
        let imported = cri::Image { repo_digests: Vec::new(), ..image("imported") };
        let images =
            [image("newer"), image("older"), image("busy"), imported, cri::Image { pinned: true, ..image("pinned") }];
        let mut collector = ImageCollector::new(&Tuning::default());
        let start = Instant::now();
        let mut choose = |used: &[&str], to_free, minutes: u64| {
            let used = used.iter().map(|id| id.to_string()).collect();
            collector.choose(&images, &used, to_free, start + Duration::from_secs(minutes * 60))
        };
        assert!(choose(&[], i64::MAX, 0).is_empty());
        assert!(choose(&["busy", "newer"], 0, 5).is_empty());
        assert_eq!(choose(&["busy"], 10, 10), ["older"]);
        assert_eq!(choose(&["busy"], i64::MAX, 10), ["older", "newer"]);
    }
}
