//! The parts of IDL that HIDRA lacks. `docs/idl.md` repeats them.

macro_rules! constructs {
    ($($variant:ident: $name:literal, $advice:literal;)*) => {
        /// A construct that is refused by name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Unsupported {
            $(#[doc = $name] $variant,)*
        }

        impl Unsupported {
            /// All of them.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// What messages and the manual call it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// What to do without it.
            pub fn advice(self) -> &'static str {
                match self {
                    $(Self::$variant => $advice,)*
                }
            }
        }
    };
}

constructs! {
    Any: "`any`", "use a union of the types that can occur";
    TypeCode: "`TypeCode`", "use an enum of the types that can occur";
    ValueType: "`valuetype` and `ValueBase`", "use a struct or a union";
    Fixed: "`fixed` and its literals", "use a `long long` that counts the smallest unit";
    LongDouble: "`long double`", "use `double`";
    Native: "`native`", "use a type that can be sent, such as `sequence<octet>`";
    Context: "`context`", "pass the values as parameters";
    AbstractInterface: "`abstract interface`", "use a plain interface";
    LocalInterface: "`local interface`", "use a Rust trait; `local` marks read-only operations";
    Component: "components, homes, event types, ports and connectors", "use interfaces";
    Import: "`import`", "use `#include`";
    TypeId: "`typeid` and `typeprefix`", "use `#pragma ID` and `#pragma prefix`";
    Annotation: "annotations", "remove them, or make them comments";
    Map: "`map`", "use a sequence of structs";
    Bits: "`bitset` and `bitmask`", "use an unsigned integer and constants";
    StructInheritance: "inheritance of structs", "make the base a member";
    TemplateModule: "template modules", "write each instance out";
    CorbaBuiltIn: "CORBA's built-in definitions", "declare your own; HIDRA has no `CORBA` module or `IOP.idl`";
    FunctionMacro: "macros with parameters", "write each use out";
}
