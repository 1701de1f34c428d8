//! The `Value` trait, its containers, and the macros that declare sections and choices.
//!
//! One declaration gives a type its reader, its defaults and its JSON Schema, so they cannot drift.

use std::ops::Deref;

use serde_json::{Value as Json, json};

use super::diagnostic::{Fault, Span};
use super::reader::Reader;
use super::scalar::Name;
use super::yaml::{Kind, Node};

pub trait Value: Sized {
    /// Whether it is a list that may not be written empty.
    const NEEDS_ITEMS: bool = false;

    /// Whether a key with no value is an error, since its default would take every request.
    const NEEDS_VALUE: bool = false;

    /// `None` means that the fault has been reported.
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self>;

    fn schema() -> Json;

    /// What a key that is left out means. `None` makes it required.
    fn absent() -> Option<Self> {
        None
    }
}

/// A value and where it was written, for checks that look at several values.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub at: Span,
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The place is left out: moving a line changes no setting.
impl<T: PartialEq> PartialEq for At<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Value> Value for At<T> {
    const NEEDS_ITEMS: bool = T::NEEDS_ITEMS;

    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        T::read(node, reader).map(|value| At { value, at: node.at })
    }

    fn schema() -> Json {
        T::schema()
    }

    fn absent() -> Option<Self> {
        T::absent().map(|value| At { value, at: Span::default() })
    }
}

impl<T: Value> Value for Option<T> {
    const NEEDS_ITEMS: bool = T::NEEDS_ITEMS;

    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        T::read(node, reader).map(Some)
    }

    fn schema() -> Json {
        T::schema()
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

/// A single value counts as a list of one. Faulty items are reported and left out.
impl<T: Value> Value for Vec<T> {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        Some(match &node.kind {
            Kind::List(items) => items.iter().filter_map(|item| T::read(item, reader)).collect(),
            _ => T::read(node, reader).into_iter().collect(),
        })
    }

    fn schema() -> Json {
        json!({"anyOf": [{"type": "array", "items": T::schema()}, T::schema()]})
    }

    fn absent() -> Option<Self> {
        Some(Vec::new())
    }
}

/// A list that must be written with at least one item.
#[derive(Clone, Debug, PartialEq)]
pub struct Several<T>(pub Vec<T>);

impl<T> Deref for Several<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Value> Value for Several<T> {
    const NEEDS_ITEMS: bool = true;

    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        if matches!(&node.kind, Kind::List(items) if items.is_empty()) {
            reader.error(node.at, Fault::new("this list is empty", "give it at least one item"));
        }
        Vec::read(node, reader).map(Several)
    }

    fn schema() -> Json {
        json!({"anyOf": [{"type": "array", "minItems": 1, "items": T::schema()}, T::schema()]})
    }
}

/// A map from names that the operator chooses, in the file's order. The name of a faulty entry is
/// kept, so that whatever refers to it is not reported too.
#[derive(Clone, Debug, PartialEq)]
pub struct Named<T, K = Name>(Vec<(At<K>, Option<T>)>);

impl<T, K> Named<T, K> {
    pub fn iter(&self) -> impl Iterator<Item = (&At<K>, &T)> {
        self.0.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)))
    }
}

impl<T, K> Default for Named<T, K> {
    fn default() -> Self {
        Named(Vec::new())
    }
}

impl<T> Named<T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        self.iter().find(|(own, _)| own.as_str() == name).map(|(_, value)| value)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }
}

impl<T: Value, K: Value> Value for Named<T, K> {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let mut all = Vec::new();
        for entry in reader.entries(node)? {
            let name = At::read(&Node { at: entry.at, kind: Kind::Scalar(entry.key) }, reader);
            let at = if entry.value.is_null() { entry.at } else { entry.value.at };
            let value = T::read(&Node { at, ..entry.value }, reader);
            all.extend(name.map(|name| (name, value)));
        }
        Some(Named(all))
    }

    fn schema() -> Json {
        json!({"type": "object", "additionalProperties": T::schema()})
    }

    fn absent() -> Option<Self> {
        Some(Named::default())
    }
}

/// Adds one key to the schema of a section.
pub fn describe_field<T: Value>(section: &mut Json, key: &str, doc: &str, default: Option<&str>) {
    let mut schema = T::schema();
    schema["description"] = doc.trim().into();
    match default {
        Some(text) => schema["default"] = serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        None if T::absent().is_none() => {
            if let Some(required) = section["required"].as_array_mut() {
                required.push(key.into());
            }
        }
        None => {}
    }
    section["properties"][key] = schema;
}

/// Declares a map with fixed keys. A default is YAML text. `struct Server or url` lets a single
/// value stand for the key `url`.
macro_rules! section {
    ($(
        $(#[doc = $doc:literal])*
        pub struct $name:ident $(or $shorthand:ident)? {
            $($(#[doc = $field_doc:literal])+ $field:ident: $type:ty $(= $default:literal)?,)+
        }
        $(derived { $(#[doc = $derived_doc:literal])+ $derived:ident: $derived_type:ty, })?
    )+) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $field_doc])+ pub $field: $type,)+
            $($(#[doc = $derived_doc])+ pub $derived: $derived_type,)?
        }

        impl $crate::config::value::Value for $name {
            fn read(node: &$crate::config::yaml::Node, reader: &mut $crate::config::reader::Reader<'_>) -> Option<Self> {
                let known = [$(stringify!($field).trim_start_matches("r#")),+];
                let section = reader.section(node, &known, None$(.or(Some(stringify!($shorthand))))?)?;
                $(let $field = section.field::<$type>(
                    reader,
                    stringify!($field).trim_start_matches("r#"),
                    None$(.or(Some($default)))?,
                );)+
                Some($name { $($field: $field?,)+ $($derived: Default::default())? })
            }

            fn schema() -> serde_json::Value {
                let mut schema = serde_json::json!({"type": "object", "additionalProperties": false, "required": []});
                $($crate::config::value::describe_field::<$type>(
                    &mut schema,
                    stringify!($field).trim_start_matches("r#"),
                    concat!($($field_doc),+),
                    None$(.or(Some($default)))?,
                );)+
                $(schema = serde_json::json!({"anyOf": [schema["properties"][stringify!($shorthand)], schema]});)?
                schema
            }
        }
    )+};
}

/// Declares a choice of words. Letter case, and `-` or a space for `_`, make no difference.
macro_rules! choice {
    ($($(#[doc = $doc:literal])* pub enum $name:ident { $($variant:ident,)+ })+) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::VariantArray)]
        #[strum(serialize_all = "snake_case", const_into_str)]
        pub enum $name {
            $($variant,)+
        }

        impl $name {
            const WORDS: &[&str] = &[$($name::$variant.into_str()),+];

            pub fn parse(text: &str) -> Result<Self, $crate::config::Fault> {
                let word = text.to_ascii_lowercase().replace(['-', ' '], "_");
                let found = [$($name::$variant),+].into_iter().find(|choice| choice.into_str() == word);
                found.ok_or_else(|| $crate::config::Fault::unknown("value", text, $name::WORDS.iter().copied()))
            }
        }

        $crate::config::value::scalar!($name, serde_json::json!({"enum": $name::WORDS}), $name::parse);
    )+};
}

/// Makes a type a single value, given its schema and its parser.
macro_rules! scalar {
    ($type:ty, $parse:expr) => {
        $crate::config::value::scalar!($type, serde_json::json!({"type": "string"}), $parse);
    };
    ($type:ty, $schema:expr, $parse:expr) => {
        impl $crate::config::value::Value for $type {
            fn read(node: &$crate::config::yaml::Node, reader: &mut $crate::config::reader::Reader<'_>) -> Option<Self> {
                reader.scalar(node, $parse)
            }

            fn schema() -> serde_json::Value {
                $schema
            }
        }
    };
}

pub(super) use {choice, scalar, section};
