//! Decimal numbers, as strictly as Redis reads them.

/// Reads an integer as Redis does: no spaces, no plus sign, no leading zero and no `-0`.
///
/// ```
/// use spheromak::resp::parse_integer;
///
/// assert_eq!(parse_integer(b"-12"), Some(-12));
/// assert_eq!(parse_integer(b"012"), None);
/// ```
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let magnitude = |digits: &[u8]| {
        digits.iter().try_fold(0u64, |sum, &byte| {
            let digit = byte.is_ascii_digit().then(|| u64::from(byte - b'0'))?;
            sum.checked_mul(10)?.checked_add(digit)
        })
    };
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] => magnitude(text)?.try_into().ok(),
        [b'-', b'1'..=b'9', ..] => 0i64.checked_sub_unsigned(magnitude(&text[1..])?),
        _ => None,
    }
}

/// What stands in a line such as `*3` or `$12`.
pub(super) enum Header {
    /// The number, and the size of the line.
    Whole(i64, usize),
    Partial,
    Invalid,
}

impl Header {
    /// Reads the line that `input` starts with, whatever its first byte.
    #[inline(always)]
    pub(super) fn read(input: &[u8]) -> Self {
        let digit = |byte: u8| i64::from(byte - b'0');
        match *input {
            [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => Self::Whole(digit(ones), 4),
            [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
                Self::Whole(digit(tens) * 10 + digit(ones), 5)
            }
            _ => Self::read_any(input),
        }
    }

    #[inline(never)]
    fn read_any(input: &[u8]) -> Self {
        const LONGEST: usize = "-9223372036854775808".len();
        let text = input.get(1..).unwrap_or_default();
        let numeric = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-');
        let (number, rest) = text.split_at(text.iter().take(LONGEST).take_while(numeric).count());
        match (parse_integer(number), rest) {
            (Some(value), [b'\r', b'\n', ..]) => Self::Whole(value, number.len() + 3),
            (_, [] | [b'\r']) => Self::Partial,
            _ => Self::Invalid,
        }
    }
}
