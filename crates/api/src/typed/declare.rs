//! The macros that declare resource types.

/// Declares structs that are [`crate::Typed`]. Doc comments become the CRD's descriptions, and a
/// field without one takes its type's. `#[field(..)]` lists calls of [`super::Field`]'s methods.
macro_rules! records {
    ($(
        $(#[doc = $doc:literal])+
        $(#[derive($($derive:ident),+)])?
        $(#[constraint($constraint:ident($($key:literal),+))])?
        pub struct $name:ident {$(
            $(#[doc = $field_doc:literal])*
            $(#[field($($option:ident $(($argument:expr))?),+)])?
            pub $field:ident: $type:ty,
        )+}
    )+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Debug, PartialEq, Eq $($(, $derive)+)?)]
        pub struct $name {$(
            $(#[doc = $field_doc])*
            pub $field: $type,
        )+}

        const _: () = {
            use $crate::typed::{Field, Record, Shape, Typed};

            static FIELDS: [Field; [$(stringify!($field)),+].len()] = [$(
                Field::of::<$type>(stringify!($field), concat!($($field_doc),*))
                    $($(.$option($($argument)?))+)?
            ),+];
            static RECORD: Record = Record::new(concat!($($doc),+), &FIELDS)
                $(.with($crate::typed::Constraint::$constraint(&[$($key),+])))?;

            impl Typed for $name {
                const SHAPE: Shape = Shape::Record(&RECORD);

                fn read(value: &kanon_value::Value) -> Self {
                    let [$($field),+] = &FIELDS;
                    Self { $($field: $field.read(value)),+ }
                }

                fn encode(&self) -> kanon_value::Value {
                    RECORD.encode(&mut [$(self.$field.encode()),+])
                }
            }

            /// With the CRD's defaults.
            impl Default for $name {
                fn default() -> Self {
                    Self::read(&kanon_value::Value::Null)
                }
            }
        };
    )+};
}

/// Declares enums that are written as strings. The first variant is the default, and a variant's
/// first spelling is the one that is written. `#[crd(unlisted)]` leaves the spellings out of the CRD, for
/// a field in which Kyverno's CRD stores any string.
macro_rules! enumerations {
    (@listed) => { true };
    (@listed unlisted) => { false };
    ($(
        $(#[doc = $doc:literal])+
        $(#[crd($unlisted:ident)])?
        pub enum $name:ident {
            $($variant:ident = $text:literal $(| $alias:literal)*,)+
        }
    )+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name {
            #[default]
            $($variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn parse(text: &str) -> Option<Self> {
                match text {
                    $($text $(| $alias)* => Some(Self::$variant),)+
                    _ => None,
                }
            }

            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.as_str())
            }
        }

        impl $crate::Typed for $name {
            const SHAPE: $crate::typed::Shape = $crate::typed::Shape::Enum {
                names: &[$($text, $($alias,)*)+],
                listed: enumerations!(@listed $($unlisted)?),
            };

            fn read(value: &kanon_value::Value) -> Self {
                value.as_str().and_then(Self::parse).unwrap_or_default()
            }

            fn encode(&self) -> kanon_value::Value {
                self.as_str().into()
            }
        }
    )+};
}

/// Lets records be printed with serde, with their fields in the order of their declaration.
macro_rules! serializable {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use $crate::typed::{InOrder, Typed};
                serde::Serialize::serialize(&InOrder(&self.encode(), &Self::SHAPE), serializer)
            }
        }
    )+};
}
