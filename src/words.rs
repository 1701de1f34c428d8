//! Enums whose values each have a word: in a file, a metric's label or a log.

macro_rules! words {
    ($($(#[doc = $doc:literal])* pub enum $name:ident { $($variant:ident = $word:literal,)+ })+) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($variant,)+
        }

        impl $name {
            pub const ALL: [$name; [$($word),+].len()] = [$($name::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $($name::$variant => $word,)+
                }
            }
        }
    )+};
}

pub(crate) use words;
