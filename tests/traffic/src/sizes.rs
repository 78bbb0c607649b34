//! The size of each message of a stream, which both ends work out from its number.

use std::str::FromStr;

use hidra::MAX_MESSAGE_BYTES;

/// Each run of this many messages begins with the smallest and the largest.
const PERIOD: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    least: usize,
    most: usize,
}

impl Sizes {
    pub fn most(self) -> usize {
        self.most
    }

    pub fn of(self, number: u64) -> usize {
        match (number % PERIOD, self.most - self.least) {
            (0, _) | (_, 0) => self.least,
            (1, _) => self.most,
            (_, span) => {
                // Every order of magnitude occurs, but the large ones do not take all the time.
                let mut random = fastrand::Rng::with_seed(number);
                let magnitudes = 1..=span.ilog2() + 1;
                let bits = random.u32(magnitudes.clone()).min(random.u32(magnitudes));
                self.least + random.usize(..=span.min(1 << bits))
            }
        }
    }
}

impl FromStr for Sizes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        let sizes = bytes(least).zip(bytes(most)).map(|(least, most)| Self { least, most });
        sizes.filter(|it| it.least <= it.most && it.most <= MAX_MESSAGE_BYTES).ok_or(
            "give a size such as 64 or 64KiB, or a rising range such as 0..4MiB, up to 16MiB",
        )
    }
}

fn bytes(text: &str) -> Option<usize> {
    let mut units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("", 1)].into_iter();
    let (count, unit) = units.find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    count.parse::<usize>().ok()?.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_range_has_its_ends_and_every_magnitude_between() {
        let sizes: Sizes = "0..4MiB".parse().unwrap();
        assert_eq!([sizes.of(0), sizes.of(1)], [0, 4 << 20]);
        let magnitudes = (0..10_000).map(|number| sizes.of(number).checked_ilog2());
        let expected = [None].into_iter().chain((0..=22).map(Some));
        assert_eq!(BTreeSet::from_iter(magnitudes), expected.collect());
    }

    #[test]
    fn only_sizes_that_can_be_sent_are_taken() {
        assert_eq!("64KiB".parse(), Ok(Sizes { least: 65536, most: 65536 }));
        for text in ["", "17MiB", "9..1", "1..", "-1", "1GiB", "99999999999999999MiB"] {
            assert!(text.parse::<Sizes>().is_err(), "{text}");
        }
    }
}
