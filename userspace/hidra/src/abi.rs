//! Conversions that many of the ABI's structs share.

use hidra_uapi::NAME_BYTES;

/// Defines an enum for a family of ABI constants. A variant's doc comment is its `Display` text.
macro_rules! coded {
    (
        $(#[$meta:meta])*
        $name:ident { $(#[doc = $text:literal] $variant:ident = $code:ident,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = $text] $variant,)*
            /// A value from a later release.
            Other,
        }

        impl $name {
            pub(crate) fn from_code(code: u32) -> Self {
                match code {
                    $(hidra_uapi::$code => Self::$variant,)*
                    _ => Self::Other,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text.trim_start(),)*
                    Self::Other => "unknown to this release",
                })
            }
        }
    };
}

/// Pads a name with NULs. It must be neither empty nor too long, and have no control characters.
pub fn encode_name(name: &str) -> Option<[u8; NAME_BYTES]> {
    if !(1..NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return None;
    }
    let mut field = [0; NAME_BYTES];
    field[..name.len()].copy_from_slice(name.as_bytes());
    Some(field)
}

/// The text of a name field.
pub fn decode_name(field: &[u8; NAME_BYTES]) -> String {
    let length = field.iter().position(|&byte| byte == 0).unwrap_or(NAME_BYTES);
    String::from_utf8_lossy(&field[..length]).into_owned()
}

/// A field in which 0 means none.
pub fn non_zero(value: u32) -> Option<u32> {
    (value != 0).then_some(value)
}
