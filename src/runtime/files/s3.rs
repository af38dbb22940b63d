//! Objects in S3 or a store like it. Credentials come only from the environment, as in MXNet.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use mxide_tensor::{Result, ensure, error, lock};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ClientOptions, MultipartUpload, ObjectStore, RetryConfig};
use tokio::runtime::Runtime;

use super::{Log, Source};

/// The bytes of one request. A reader starts with less after each jump.
const PART: usize = 16 << 20;
const FIRST_READ: usize = 256 << 10;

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

    pub fn open(self) -> Result<(Box<dyn Source>, Option<u64>)> {
        let len = self.wait(self.store.head(&self.key))?.size;
        Ok((Box::new(Reader { object: self, len, position: 0, start: 0, part: Vec::new() }), Some(len)))
    }

    pub fn list(self) -> Result<Vec<(PathBuf, u64)>> {
        let mut found = match self.wait(self.store.head(&self.key)) {
            Ok(only) => vec![only],
            Err(_) => self.wait(self.store.list_with_delimiter(Some(&self.key)))?.objects,
        };
        ensure!(!found.is_empty(), "there is no such object");
        found.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(found.iter().map(|it| (format!("s3://{}/{}", self.bucket, it.location).into(), it.size)).collect())
    }

    pub fn create(self) -> Upload {
        Upload { object: self, part: Vec::new(), upload: None.into() }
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

/// The object changes only when this is finished.
pub struct Upload {
    object: Object,
    part: Vec<u8>,
    upload: Mutex<Option<Box<dyn MultipartUpload>>>,
}

impl Upload {
    /// A part that fails leaves a gap, so the store then refuses to finish.
    fn send_part(&mut self) -> io::Result<()> {
        let (object, mut slot) = (&self.object, lock(&self.upload));
        let started = slot.take().map_or_else(|| object.wait(object.store.put_multipart(&object.key)), Ok)?;
        object.wait(slot.insert(started).put_part(std::mem::take(&mut self.part).into()))
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART {
            self.send_part()?;
        }
        self.part.write(&bytes[..bytes.len().min(PART - self.part.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log for Upload {
    fn append(&mut self, _: u64, piece: &[u8]) -> io::Result<()> {
        self.write_all(piece)
    }

    fn finish(&mut self) -> Result<()> {
        if lock(&self.upload).is_none() {
            self.object.wait(self.object.store.put(&self.object.key, std::mem::take(&mut self.part).into()))?;
            return Ok(());
        }
        self.send_part()?;
        let mut slot = lock(&self.upload);
        slot.as_mut().map(|upload| self.object.wait(upload.complete())).transpose()?;
        *slot = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // The store would keep the parts, and charge for them.
        let _ = lock(&self.upload).take().map(|mut upload| self.object.wait(upload.abort()));
    }
}
