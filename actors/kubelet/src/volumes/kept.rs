//! Deleted local volumes, which stay for the undo window so that `troupe rewind` can bring them back.
//!
//! Each moves into a private directory beside where it was, which is on the same disk. A record in the kubelet's own
//! directory says whose it was. The record is written first and removed last, so a crash loses track of no data.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use troupe_model::storage::{KeptVolume, RESTORES};
use troupe_model::{Json, Object};

use super::closing;
use crate::Settings;
use crate::error::{At, Result};
use crate::host::{self, FileSystem, mounts};

pub const KEPT_DIR: &str = "troupe-kept";
const MAX_KEPT: usize = 1000;

/// Held while a volume changes hands, so that none is restored while it is being erased.
static HANDOVER: Mutex<()> = Mutex::new(());

#[derive(Default, Serialize, Deserialize)]
struct Record {
    volume: KeptVolume,
    /// Relative to the data directory if it is in that, which can be moved.
    path: PathBuf,
    /// Some of it may be gone already.
    is_condemned: bool,
}

fn records_dir(settings: &Settings) -> PathBuf {
    settings.data_dir.join("kubelet/kept")
}

/// Each with its file, the oldest first.
fn records(settings: &Settings) -> Result<Vec<(PathBuf, Record)>> {
    let files = host::entries(&records_dir(settings))?.into_iter();
    let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "json"));
    let mut records: Vec<(_, Record)> =
        files.map(|file| host::read_record(&file).map(|record| (file, record))).collect::<Result<_>>()?;
    // Another task has removed the file since it was listed.
    records.retain(|(_, record)| record.path.file_name().is_some());
    records.sort_by_key(|(_, record)| record.volume.deleted_at);
    Ok(records)
}

fn is_whole(settings: &Settings, record: &Record) -> bool {
    !record.is_condemned && settings.data_dir.join(&record.path).is_dir()
}

fn describe(volume: &Object, deleted_at: Timestamp) -> KeptVolume {
    let claim = volume.field(&["spec", "claimRef"]);
    let restores = volume.field(&["metadata", "annotations", RESTORES]);
    let lineage = restores.as_str().unwrap_or(claim["uid"].text()).into();
    KeptVolume { namespace: claim["namespace"].text().into(), claim: claim["name"].text().into(), lineage, deleted_at }
}

/// Takes away the `directory` of a `volume` that has been released.
pub fn keep(settings: &Settings, volume: &Object, directory: &Path, now: Timestamp) -> Result<()> {
    if settings.undo_window.is_zero() || directory.is_symlink() || !directory.is_dir() {
        return mounts::remove_tree(directory);
    }
    mounts::unmount_below(directory)?;
    let private = directory.with_file_name(KEPT_DIR);
    let place = private.join(&volume.key.name);
    let path = place.strip_prefix(&settings.data_dir).unwrap_or(&place).into();
    let record = Record { volume: describe(volume, now), path, is_condemned: false };
    let records = records_dir(settings);
    let _handover = HANDOVER.lock();
    let moved = closing::make_private(&private)
        .and_then(|()| fs::create_dir_all(&records))
        .at(&private)
        .and_then(|()| host::write_record(&records.join(format!("{}.json", volume.key.name)), &record))
        .and_then(|()| fs::rename(directory, &place).and_then(|()| host::sync(&private)).at(directory));
    match moved {
        // Deleting a volume is how a full disk gets room again.
        Err(_) if is_low(settings, directory) => mounts::remove_tree(directory),
        moved => moved,
    }
}

/// Gives `volume` the data that it asks for, at `directory`. Says `false` if that is not kept.
pub fn restore(settings: &Settings, volume: &Object, directory: &Path) -> Result<bool> {
    let wanted = describe(volume, Timestamp::default());
    let _handover = HANDOVER.lock();
    if volume.field(&["metadata", "annotations", RESTORES]).is_null() || directory.exists() {
        return Ok(true);
    }
    let is_wanted = |record: &Record| {
        is_whole(settings, record) && KeptVolume { deleted_at: wanted.deleted_at, ..record.volume.clone() } == wanted
    };
    let Some((file, record)) = records(settings)?.into_iter().rfind(|(_, record)| is_wanted(record)) else {
        return Ok(false);
    };
    fs::rename(settings.data_dir.join(record.path), directory).at(directory)?;
    directory.parent().map_or(Ok(()), host::sync).and_then(|()| fs::remove_file(&file)).at(file)?;
    Ok(true)
}

pub fn list(settings: &Settings) -> Result<Vec<KeptVolume>> {
    let records = records(settings)?.into_iter().map(|(_, record)| record);
    Ok(records.filter(|record| is_whole(settings, record)).map(|record| record.volume).collect())
}

/// Says how many it has erased.
pub fn erase(settings: &Settings, is_meant: impl Fn(&KeptVolume) -> bool) -> Result<usize> {
    let mut meant = records(settings)?;
    meant.retain(|(_, record)| is_meant(&record.volume));
    let count = meant.len();
    meant.into_iter().try_for_each(|(file, record)| remove(settings, &file, record))?;
    Ok(count)
}

/// Erases those whose time is up, and the oldest while their disk is low.
pub fn sweep(settings: &Settings, now: Timestamp) -> Result<()> {
    let records = records(settings)?;
    let surplus = surplus(&Vec::from_iter(records.iter().map(|(_, it)| it.volume.namespace.as_str())), MAX_KEPT);
    let outcomes = records.into_iter().enumerate().map(|(place, (file, record))| {
        let age = Duration::try_from(now.duration_since(record.volume.deleted_at)).unwrap_or_default();
        let must_go = surplus.contains(&place)
            || record.is_condemned
            || settings.undo_window <= age
            || is_low(settings, &settings.data_dir.join(&record.path));
        if must_go { remove(settings, &file, record) } else { Ok(()) }
    });
    // One that cannot be removed must not hold up the others.
    Vec::from_iter(outcomes).into_iter().collect()
}

/// The places of those beyond the `most`, given their namespaces, oldest first. Whichever has the most loses its oldest.
fn surplus(namespaces: &[&str], most: usize) -> HashSet<usize> {
    let mut newer = HashMap::<_, usize>::new();
    let mut ranked = Vec::from_iter(namespaces.iter().enumerate().rev().map(|(place, namespace)| {
        (*newer.entry(namespace).and_modify(|count| *count += 1).or_default(), Reverse(place))
    }));
    ranked.sort_unstable();
    ranked.into_iter().skip(most).map(|(_, Reverse(place))| place).collect()
}

fn is_low(settings: &Settings, path: &Path) -> bool {
    let thresholds = &settings.tuning.eviction;
    FileSystem::at(path).is_ok_and(|disk| {
        let watched = [(disk.bytes, thresholds.disk_available), (disk.inodes, thresholds.inodes_free)];
        watched.iter().any(|(supply, least)| supply.total > 0 && supply.available < least.of(supply.total))
    })
}

fn remove(settings: &Settings, file: &Path, record: Record) -> Result<()> {
    let tree = settings.data_dir.join(&record.path);
    let handover = HANDOVER.lock();
    // On a disk too full for the mark, the lock keeps a restore away instead.
    let is_marked = !file.exists() || host::write_record(file, &Record { is_condemned: true, ..record }).is_ok();
    let _held = (!is_marked).then_some(handover);
    mounts::remove_tree(&tree)?;
    host::unless_absent(fs::remove_file(file)).at(file)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use troupe_kinds::fixture;
    use troupe_model::{Snapshot, time};

    use super::*;
    use crate::settings::Amount;

    fn volume(name: &str, namespace: &str, restores: Option<&str>) -> std::sync::Arc<Object> {
        let metadata = json!({"name": name, "annotations": {RESTORES: restores}});
        let spec = json!({"claimRef": {"namespace": namespace, "name": "data", "uid": format!("for-{name}")}});
        let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec});
        fixture::put(&mut Snapshot::default(), volume)
    }

    fn node_with_a_kept_volume() -> (tempfile::TempDir, Settings) {
        let home = tempfile::tempdir().unwrap();
        let mut settings = crate::rig::settings(home.path());
        settings.tuning.eviction.disk_available = Amount::default();
        settings.tuning.eviction.inodes_free = Amount::default();
        let directory = home.path().join("first");
        fs::create_dir(&directory).unwrap();
        fs::write(directory.join("file"), "precious").unwrap();
        keep(&settings, &volume("first", "shop", None), &directory, Timestamp::UNIX_EPOCH).unwrap();
        assert!(!directory.exists());
        (home, settings)
    }

    #[test]
    fn data_goes_back_only_to_its_own_claim_however_often_that_is_deleted() {
        let (home, settings) = node_with_a_kept_volume();
        for (namespace, lineage) in [("other", "for-first"), ("shop", "guessed")] {
            assert!(
                !restore(&settings, &volume("thief", namespace, Some(lineage)), &home.path().join("thief")).unwrap()
            );
        }
        for name in ["second", "third"] {
            let (heir, directory) = (volume(name, "shop", Some("for-first")), home.path().join(name));
            assert!(restore(&settings, &heir, &directory).unwrap() && list(&settings).unwrap().is_empty());
            assert_eq!(fs::read_to_string(directory.join("file")).unwrap(), "precious");
            keep(&settings, &heir, &directory, Timestamp::UNIX_EPOCH).unwrap();
        }
    }

    #[test]
    fn the_namespace_that_keeps_most_loses_its_oldest() {
        let namespaces = ["quiet", "busy", "busy", "busy", "other"];
        for (most, expected) in [(5, &[][..]), (4, &[1]), (3, &[1, 2]), (2, &[0, 1, 2])] {
            assert_eq!(surplus(&namespaces, most), expected.iter().copied().collect(), "at most {most}");
        }
    }

    #[test]
    fn a_volume_goes_when_its_time_is_up_or_its_disk_is_low() {
        for (age, least_free, stays) in [(3599, 0.0, true), (3600, 0.0, false), (0, 101.0, false)] {
            let (home, mut settings) = node_with_a_kept_volume();
            settings.tuning.eviction.disk_available = Amount::Percent(least_free);
            sweep(&settings, time::after(Timestamp::UNIX_EPOCH, age)).unwrap();
            let is_there = home.path().join(KEPT_DIR).join("first").exists();
            assert_eq!((is_there, !records(&settings).unwrap().is_empty()), (stays, stays), "{age} s, {least_free}%");
        }
    }
}
