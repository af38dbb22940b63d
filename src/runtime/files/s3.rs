//! Objects in S3 or a store like it. Credentials come only from the environment, as in MXNet.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use mxide_tensor::{Result, ensure, error};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::multipart::{MultipartStore, PartId};
use object_store::{ClientOptions, MultipartId, ObjectStore, RetryConfig};
use tokio::runtime::Runtime;

use super::{Log, ReadSeek};

/// The bytes of one request. A reader starts with less after each jump.
const PART: usize = 16 << 20;
const FIRST_READ: usize = 256 << 10;
/// An object has at most 10,000 parts of at most 5 GiB. Parts that double so often, up to this, reach past its 5 TiB.
const PARTS_OF_ONE_SIZE: usize = 1000;
const MOST_DOUBLINGS: usize = 8;

pub struct Object {
    store: AmazonS3,
    bucket: String,
    key: object_store::path::Path,
    /// It has no threads: requests run on the caller's.
    runtime: Runtime,
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Object {
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let Some(rest) = path.to_str().and_then(|text| text.strip_prefix("s3://")) else { return Ok(None) };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let credential = |name: &str| {
            variable(&[&format!("S3_{name}"), &format!("AWS_{name}")]).ok_or_else(|| error!("set AWS_{name} to use S3"))
        };
        let options = ClientOptions::new().with_allow_http(true).with_timeout(Duration::from_secs(300));
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_access_key_id(credential("ACCESS_KEY_ID")?)
            .with_secret_access_key(credential("SECRET_ACCESS_KEY")?)
            .with_region(variable(&["S3_REGION", "AWS_REGION"]).unwrap_or("us-east-1".into()))
            .with_retry(RetryConfig { max_retries: 4, ..RetryConfig::default() })
            .with_client_options(
                options.with_allow_invalid_certificates(variable(&["S3_VERIFY_SSL"]).is_some_and(|it| it == "0")),
            );
        if let Some(token) = variable(&["S3_SESSION_TOKEN", "AWS_SESSION_TOKEN"]) {
            builder = builder.with_token(token);
        }
        if let Some(host) = variable(&["S3_ENDPOINT"]) {
            builder = builder.with_endpoint(if host.contains("://") { host } else { format!("https://{host}") });
        }
        Ok(Some(Self {
            store: builder.build().map_err(|cause| error!("{cause}"))?,
            bucket: bucket.into(),
            key: object_store::path::Path::parse(key).map_err(|cause| error!("{cause}"))?,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        }))
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(request).map_err(io::Error::other)
    }

    pub fn open(self) -> Result<(Box<dyn ReadSeek>, Option<u64>)> {
        let len = self.wait(self.store.head(&self.key))?.size;
        Ok((Box::new(Reader { object: self, len, position: 0, start: 0, part: Vec::new() }), Some(len)))
    }

    pub fn list(self) -> Result<Vec<(PathBuf, u64)>> {
        let mut found = Vec::from_iter(self.wait(self.store.head(&self.key)).ok());
        // Consoles and file system drivers mark a folder with an empty object.
        if found.iter().all(|object| object.size == 0) {
            let mut under = self.wait(self.store.list_with_delimiter(Some(&self.key)))?.objects;
            under.retain(|object| object.size > 0);
            if !under.is_empty() {
                found = under;
            }
        }
        ensure!(!found.is_empty(), "there is no such object");
        found.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(found.iter().map(|it| (format!("s3://{}/{}", self.bucket, it.location).into(), it.size)).collect())
    }

    pub fn create(self) -> Upload {
        Upload { object: self, unsent: Vec::new(), id: None, parts: Vec::new(), is_finished: false }
    }
}

struct Reader {
    object: Object,
    len: u64,
    position: u64,
    /// The bytes from `start` on.
    start: u64,
    part: Vec<u8>,
}

impl Read for Reader {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let end = self.start + self.part.len() as u64;
        if self.position >= self.len {
            return Ok(0);
        } else if !(self.start..end).contains(&self.position) {
            let wanted = if self.position == end { (4 * self.part.len()).clamp(FIRST_READ, PART) } else { FIRST_READ };
            let range = self.position..self.len.min(self.position + wanted as u64);
            self.part = self.object.wait(self.object.store.get_range(&self.object.key, range))?.into();
            self.start = self.position;
        }
        let count = (&self.part[(self.position - self.start) as usize..]).read(target)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.len.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// The object changes only when this is finished. A request that fails loses nothing, and can be made again.
pub struct Upload {
    object: Object,
    unsent: Vec<u8>,
    /// The store's name for an upload in parts, while one is under way.
    id: Option<MultipartId>,
    parts: Vec<PartId>,
    is_finished: bool,
}

fn part_len(index: usize) -> usize {
    PART << (index / PARTS_OF_ONE_SIZE).min(MOST_DOUBLINGS)
}

impl Upload {
    fn send_part(&mut self, len: usize) -> io::Result<()> {
        let Object { store, key, .. } = &self.object;
        let id = match &self.id {
            Some(id) => id,
            None => self.id.insert(self.object.wait(store.create_multipart(key))?),
        };
        let part = self.object.wait(store.put_part(key, id, self.parts.len(), self.unsent[..len].to_vec().into()))?;
        self.parts.push(part);
        self.unsent.drain(..len);
        Ok(())
    }

    /// Leaves at least a byte, if there was one, for the last part.
    fn send_full_parts(&mut self) -> io::Result<()> {
        while self.unsent.len() > part_len(self.parts.len()) {
            self.send_part(part_len(self.parts.len()))?;
        }
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PART)];
        self.append(0, piece)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log for Upload {
    fn append(&mut self, _: u64, piece: &[u8]) -> io::Result<()> {
        // Only earlier pieces are sent here, so that this one is taken whole or not at all.
        self.send_full_parts()?;
        self.unsent.extend(piece);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        if self.is_finished {
            return Ok(());
        }
        self.send_full_parts()?;
        if self.id.is_some() && !self.unsent.is_empty() {
            self.send_part(self.unsent.len())?;
        }
        let Object { store, key, .. } = &self.object;
        match &self.id {
            Some(id) => self.object.wait(store.complete_multipart(key, id, self.parts.clone()))?,
            None => self.object.wait(store.put(key, self.unsent.clone().into()))?,
        };
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // The store would keep the parts, and charge for them.
        if let Some(id) = self.id.as_ref().filter(|_| !self.is_finished) {
            let _ = self.object.wait(self.object.store.abort_multipart(&self.object.key, id));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_parts_reach_the_largest_object() {
        let lens: Vec<_> = (0..10_000).map(super::part_len).collect();
        assert!(lens.iter().all(|len| (5 << 20..=5 << 30).contains(len)));
        assert!(lens.iter().sum::<usize>() >= 5 << 40);
    }
}
