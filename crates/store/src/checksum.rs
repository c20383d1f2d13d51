//! The checksum that a store states for a whole object.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use base64::prelude::{BASE64_STANDARD, Engine};
use crc_fast::CrcAlgorithm;
use md5::{Digest, Md5};
use object_store::HeaderMap;
use reqwest::StatusCode;

/// An object's expected checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Checksum {
    Md5(u128),
    Crc32c(u32),
}

impl Checksum {
    /// Reads the checksum from a response's headers. `None` for an S3 object that was uploaded in parts or is
    /// encrypted with a KMS or customer key, and for an Azure blob whose uploader gave no MD5.
    pub(crate) fn stated(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let google = || {
            let lists = headers.get_all("x-goog-hash").iter().filter_map(|value| value.to_str().ok());
            let crc = lists.flat_map(|list| list.split(',')).find_map(|hash| hash.trim().strip_prefix("crc32c="))?;
            Some(Self::Crc32c(u32::from_be_bytes(decode(crc)?)))
        };
        let azure = || {
            let name = if status == StatusCode::PARTIAL_CONTENT { "x-ms-blob-content-md5" } else { "content-md5" };
            Some(Self::Md5(u128::from_be_bytes(decode(header(name)?)?)))
        };
        let s3 = || {
            header("x-amz-request-id")?;
            // With any encryption key but S3's own, the ETag looks like an MD5 but is not one.
            let has_other_key = header("x-amz-server-side-encryption").is_some_and(|kind| kind != "AES256")
                || headers.contains_key("x-amz-server-side-encryption-customer-algorithm");
            let tag = Some(header("etag")?.trim_matches('"')).filter(|tag| tag.len() == 32 && !has_other_key)?;
            u128::from_str_radix(tag, 16).ok().map(Self::Md5)
        };
        google().or_else(azure).or_else(s3)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Md5(_) => "MD5",
            Self::Crc32c(_) => "CRC32C",
        }
    }

    pub(crate) fn matches(self, file: &File) -> io::Result<bool> {
        Ok(match self {
            Self::Md5(stated) => {
                let mut md5 = Md5::new();
                read_all(file, |bytes| md5.update(bytes))?;
                md5.finalize()[..] == stated.to_be_bytes()
            }
            Self::Crc32c(stated) => {
                let mut crc = crc_fast::Digest::new(CrcAlgorithm::Crc32Iscsi);
                read_all(file, |bytes| crc.update(bytes))?;
                crc.finalize() == u64::from(stated)
            }
        })
    }
}

fn decode<const N: usize>(base64: &str) -> Option<[u8; N]> {
    BASE64_STANDARD.decode(base64).ok()?.try_into().ok()
}

fn read_all(file: &File, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 18, file);
    while let bytes @ [_, ..] = reader.fill_buf()? {
        take(bytes);
        let count = bytes.len();
        reader.consume(count);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stated(status: u16, headers: &[(&'static str, &str)]) -> Option<Checksum> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        Checksum::stated(StatusCode::from_u16(status).unwrap(), &headers)
    }

    #[test]
    fn an_s3_tag_counts_only_where_it_is_an_md5() {
        let id = ("x-amz-request-id", "1");
        let tag = ("etag", "\"000000000000000000000000000000ff\"");
        assert_eq!(stated(200, &[id, tag, ("x-amz-server-side-encryption", "AES256")]), Some(Checksum::Md5(255)));
        assert_eq!(stated(200, &[id, tag, ("x-amz-server-side-encryption", "aws:kms")]), None);
        assert_eq!(stated(200, &[id, ("etag", "\"000000000000000000000000000000ff-3\"")]), None);
        assert_eq!(stated(200, &[tag]), None);
    }

    #[test]
    fn the_md5_of_a_range_is_not_the_objects() {
        let md5 = ("content-md5", "AAAAAAAAAAAAAAAAAAAA/w==");
        assert_eq!(stated(200, &[md5]), Some(Checksum::Md5(255)));
        assert_eq!(stated(206, &[md5]), None);
    }

    #[test]
    fn googles_hashes_come_in_one_header_or_two() {
        let crc = Some(Checksum::Crc32c(0xE306_9283));
        assert_eq!(stated(200, &[("x-goog-hash", "md5=AAAA, crc32c=4waSgw==")]), crc);
        assert_eq!(stated(200, &[("x-goog-hash", "md5=AAAA"), ("x-goog-hash", "crc32c=4waSgw==")]), crc);
    }
}
