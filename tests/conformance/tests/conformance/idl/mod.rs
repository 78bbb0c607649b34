//! The generated code. That it builds, and passes clippy with every item public, is half the test.

mod interfaces;
pub mod omniorb;
mod values;

// Generated code must not mind what its includer has imported.
#[allow(unused_imports)]
use std::fmt::Result;

hidra_orb::include_idl!("bank");

/// Comments that look like markup.
pub mod comments {
    hidra_orb::include_idl!("comments");
}

/// Keywords as names.
pub mod names {
    hidra_orb::include_idl!("names");
}

/// Types that hide the prelude's.
pub mod prelude {
    hidra_orb::include_idl!("prelude");
}

/// Every kind of type.
pub mod types {
    hidra_orb::include_idl!("types");
}

/// A program that uses none of it gets no warning.
mod unused {
    hidra_orb::include_idl!("bank");
}
