//! What the pages say, in each language. `%s` stands for a value.

use std::cmp::Reverse;

use crate::config::Language;
use crate::engine::Request;
use crate::message::{split_once, weight};

/// In English, and in Indonesian.
#[derive(Clone, Copy)]
pub struct Phrase(pub &'static str, pub &'static str);

#[derive(Clone, Copy, PartialEq)]
pub enum Tongue {
    English,
    Indonesian,
}

impl Tongue {
    pub fn of(language: Language, request: &Request<'_>) -> Self {
        // Of two with one weight, the first is preferred.
        let liking = |tag: &str| {
            let items = request.header_items("accept-language").take(32).map(|item| split_once(item, b';')).enumerate();
            let own = items
                .filter(|(_, (range, _))| split_once(range, b'-').0.trim_ascii().eq_ignore_ascii_case(tag.as_bytes()));
            own.map(|(place, (_, q))| (q.map_or(1000, |q| weight(q).unwrap_or(0)), Reverse(place)))
                .filter(|(q, _)| *q > 0)
                .max()
        };
        match language {
            Language::Id => Tongue::Indonesian,
            Language::Auto if liking("id") > liking("en") => Tongue::Indonesian,
            _ => Tongue::English,
        }
    }

    pub fn say(self, phrase: Phrase) -> &'static str {
        if self == Tongue::English { phrase.0 } else { phrase.1 }
    }

    /// With its values in turn.
    pub fn say_with(self, phrase: Phrase, values: &[&str]) -> String {
        let (mut text, mut rest) = (String::with_capacity(128), self.say(phrase));
        for value in values {
            let Some((before, after)) = rest.split_once('%') else { break };
            text.extend([before, value]);
            rest = after.strip_prefix('s').unwrap_or(after);
        }
        text + rest
    }

    pub fn duration(self, seconds: u64) -> String {
        let (count, unit) = match seconds {
            1 => (1, Phrase("second", "detik")),
            ..=90 => (seconds, Phrase("seconds", "detik")),
            91..=5400 => (seconds.div_ceil(60), Phrase("minutes", "menit")),
            5401..=172_800 => (seconds.div_ceil(3600), Phrase("hours", "jam")),
            _ => (seconds.div_ceil(86_400), Phrase("days", "hari")),
        };
        format!("{count} {}", self.say(unit))
    }
}

pub const TAG: Phrase = Phrase("en", "id");
pub const REFERENCE: Phrase = Phrase("Status %s · Request %s", "Status %s · Permintaan %s");

/// A headline, and what happened.
pub type Notice = (Phrase, Phrase);

pub const LIMITED: Notice = (
    Phrase("Too many requests", "Terlalu banyak permintaan"),
    Phrase(
        "More requests have come from your browser or your network than this site takes in so short a time.",
        "Permintaan dari peramban atau jaringan Anda melebihi batas situs ini dalam waktu singkat.",
    ),
);
pub const BANNED: Notice = (
    Phrase("Your access is paused for a while", "Akses Anda dijeda sementara"),
    Phrase(
        "Requests from your browser or your network came too often, or looked like an attack. Reloading will not shorten the wait.",
        "Permintaan dari peramban atau jaringan Anda terlalu sering, atau terlihat seperti serangan. Memuat ulang tidak akan mempersingkat waktu tunggu.",
    ),
);
pub const BANNED_FROM_ROUTE: Notice = (
    Phrase("This part of the site is paused for you", "Bagian situs ini dijeda untuk Anda"),
    Phrase(
        "It was used too often in a short time. You can go on reading the rest of the site.",
        "Bagian ini terlalu sering dipakai dalam waktu singkat. Anda tetap dapat membaca bagian lain situs ini.",
    ),
);
pub const BANNED_BY_HAND: Notice = (
    Phrase("This address is blocked", "Alamat ini diblokir"),
    Phrase(
        "The site's operator has blocked your network's address. If that is a mistake, write to them and quote the line at the bottom.",
        "Pengelola situs memblokir alamat jaringan Anda. Jika ini keliru, hubungi mereka dan sebutkan baris paling bawah.",
    ),
);
pub const BUSY: Notice = (
    Phrase("The site is very busy right now", "Situs sedang sangat sibuk"),
    Phrase(
        "It has more visitors than it can serve at once. You have done nothing wrong.",
        "Pengunjungnya lebih banyak daripada yang dapat dilayani sekaligus. Ini bukan kesalahan Anda.",
    ),
);
pub const UNVERIFIED_CRAWLER: Notice = (
    Phrase("The claim to be a crawler cannot be checked right now", "Klaim sebagai perayap belum dapat diperiksa"),
    Phrase(
        "This page is open to crawlers once DNS has confirmed them.",
        "Halaman ini terbuka bagi perayap yang telah dipastikan lewat DNS.",
    ),
);

/// For an error that has no more to say than its status.
pub fn of_status(status: u16) -> Notice {
    match status {
        403 => (
            Phrase("This page is closed to you", "Halaman ini tertutup untuk Anda"),
            Phrase(
                "The site does not allow this request from your browser or your network. If you use a VPN, try without it. Otherwise write to the site and quote the line at the bottom.",
                "Situs ini tidak mengizinkan permintaan ini dari peramban atau jaringan Anda. Jika Anda memakai VPN, coba matikan. Jika tidak, hubungi pengelola situs dan sebutkan baris paling bawah.",
            ),
        ),
        404 => (
            Phrase("There is no such page", "Halaman tidak ditemukan"),
            Phrase(
                "Check the address for a slip, or start from the home page.",
                "Periksa kembali alamatnya, atau mulai dari beranda.",
            ),
        ),
        408 => (
            Phrase("Sending took too long", "Pengiriman terlalu lama"),
            Phrase(
                "Your connection was too slow, or broke off. Try again with a better signal.",
                "Koneksi Anda terlalu lambat atau terputus. Coba lagi dengan sinyal yang lebih baik.",
            ),
        ),
        413 => (
            Phrase("That is too large to send", "Ukurannya terlalu besar"),
            Phrase(
                "This site takes up to %s at a time. Choose a smaller file, or fewer files.",
                "Situs ini menerima paling banyak %s sekali kirim. Pilih berkas yang lebih kecil atau lebih sedikit.",
            ),
        ),
        ..500 => (
            Phrase("The site cannot read this request", "Situs tidak dapat membaca permintaan ini"),
            Phrase(
                "The address may be broken or too long. Check it, or start from the home page.",
                "Alamatnya mungkin rusak atau terlalu panjang. Periksa kembali, atau mulai dari beranda.",
            ),
        ),
        503 => BUSY,
        504 => (
            Phrase("The site took too long to answer", "Situs terlalu lama menjawab"),
            Phrase(
                "The trouble is at the site, and not with your connection.",
                "Gangguannya ada di situs, bukan di koneksi Anda.",
            ),
        ),
        _ => (
            Phrase("The site is not answering", "Situs tidak menjawab"),
            Phrase(
                "The trouble is at the site, and not with your connection. It is usually over in a few minutes.",
                "Gangguannya ada di situs, bukan di koneksi Anda. Biasanya pulih dalam beberapa menit.",
            ),
        ),
    }
}

pub const TRY_AGAIN: Phrase = Phrase("Please try again in %s.", "Silakan coba lagi dalam %s.");
pub const RELOADS_IN: Phrase =
    Phrase("This page will try again by itself in %s.", "Halaman ini akan mencoba lagi sendiri dalam %s.");
pub const RESEND_IN: Phrase = Phrase("You can send it again in %s.", "Anda dapat mengirimnya lagi dalam %s.");
pub const RESEND_NOW: Phrase = Phrase("You can send it again now.", "Anda dapat mengirimnya lagi sekarang.");
pub const BAN_WARNING: Phrase = Phrase(
    "Please wait until then. Trying again and again before that will pause your access for longer.",
    "Mohon tunggu sampai saat itu. Terus mencoba sebelum waktunya akan membuat akses Anda dijeda lebih lama.",
);
pub const FORM_NOT_SENT: Phrase = Phrase(
    "Your form was not sent. Go back to it: your browser should still have what you wrote.",
    "Formulir Anda belum terkirim. Kembalilah ke formulir: isian Anda biasanya masih tersimpan di peramban.",
);
pub const FORM_MAYBE_SENT: Phrase = Phrase(
    "Your form may not have been sent. Check whether it arrived before you send it again.",
    "Formulir Anda mungkin belum terkirim. Periksa dahulu apakah sudah diterima sebelum mengirimnya lagi.",
);
pub const GO_BACK: Phrase = Phrase("Back to the form", "Kembali ke formulir");
pub const HOME: Phrase = Phrase("Go to the home page", "Ke beranda");

pub const ONE_MOMENT: Phrase = Phrase("One moment", "Tunggu sebentar");
pub const NEEDS_COOKIES: Phrase = Phrase(
    "Getting in needs cookies just now. Allow cookies for this site and reload, or come back in a little while.",
    "Saat ini diperlukan cookie untuk masuk. Izinkan cookie untuk situs ini lalu muat ulang, atau kembalilah sebentar lagi.",
);
pub const SOLVING_WHILE_BUSY: Phrase = Phrase(
    "The site is very busy. Your browser is doing a short calculation to get you in.",
    "Situs sedang sangat sibuk. Peramban Anda melakukan perhitungan singkat agar Anda dapat masuk.",
);
pub const SOLVING: Phrase = Phrase(
    "Your browser is doing a short calculation to get you in.",
    "Peramban Anda melakukan perhitungan singkat agar Anda dapat masuk.",
);
pub const SOLVING_IN_A_CROWD: Phrase = Phrase(
    "Many people share your network's address. Your browser is doing a short calculation, once, to be told apart from them.",
    "Alamat jaringan Anda dipakai banyak orang. Peramban Anda melakukan perhitungan singkat, sekali saja, agar dapat dibedakan dari mereka.",
);
pub const WAITING_IN_A_CROWD: Phrase = Phrase(
    "Many people share your network's address. This page will try again by itself. With JavaScript on, you get in at once.",
    "Alamat jaringan Anda dipakai banyak orang. Halaman ini akan mencoba lagi sendiri. Jika JavaScript aktif, Anda langsung masuk.",
);
pub const IN_LINE: Phrase = Phrase(
    "The site is very busy. You are number %s in line, and this page will let you in when it is your turn.",
    "Situs sedang sangat sibuk. Anda berada di antrean nomor %s, dan halaman ini akan terbuka saat giliran Anda tiba.",
);
pub const NEEDS_SCRIPTS: Phrase = Phrase(
    "This page is open only to browsers that run JavaScript. Turn it on for this site and reload.",
    "Halaman ini hanya terbuka bagi peramban yang menjalankan JavaScript. Aktifkan untuk situs ini lalu muat ulang.",
);
pub const MANY_NEWCOMERS: Phrase = Phrase(
    "The site has many new visitors right now. This page will try again in a moment.",
    "Situs sedang kedatangan banyak pengunjung baru. Halaman ini akan mencoba lagi sebentar lagi.",
);

pub const USAGE: Phrase = Phrase("API key usage", "Pemakaian kunci API");
pub const KEY: Phrase = Phrase("Key", "Kunci");
pub const SHOW: Phrase = Phrase("Show", "Tampilkan");
pub const ENTER_KEY: Phrase =
    Phrase("Enter your key to see what is left of its quota.", "Masukkan kunci Anda untuk melihat sisa kuotanya.");
pub const UNKNOWN_KEY: Phrase = Phrase("That key is not known here.", "Kunci itu tidak dikenal di sini.");
pub const UNCHECKED_KEY: Phrase = Phrase(
    "That key could not be checked. Look it over, and try again.",
    "Kunci itu tidak dapat diperiksa. Periksa kembali, lalu coba lagi.",
);
pub const KEY_USE: Phrase = Phrase(
    "Since it started, this server has allowed %s of its requests and refused %s.",
    "Sejak dinyalakan, server ini menerima %s permintaannya dan menolak %s.",
);
pub const LEFT: Phrase = Phrase("%s of %s left.", "Sisa %s dari %s.");
pub const MORE_IN: Phrase = Phrase("More in %s.", "Bertambah dalam %s.");
pub const NOT_ENFORCED: Phrase = Phrase("On trial: it refuses nothing.", "Uji coba: tidak menolak apa pun.");
