//! Huffman tables as a JPEG stores them.

/// The longest code, in bits.
const LENGTHS: usize = 16;

/// A canonical prefix code: the codes count up from zero, and gain a zero bit with each new length.
///
/// Every code fits its length, and none is all ones, so the bits that pad a segment are never a code.
#[derive(Clone, Debug, PartialEq)]
pub struct HuffmanCodes {
    /// How many codes have 1 bit, 2 bits, and so on. They add up to 256 at most.
    pub counts: [u8; LENGTHS],
    /// What each code stands for, in the codes' order, and then zeros.
    pub symbols: [u8; 256],
}

impl HuffmanCodes {
    /// From the counts and symbols of a table that is [`table_length`] long.
    pub(super) fn new(table: &[u8]) -> Option<Self> {
        let (&counts, used) = table.split_first_chunk()?;
        // A code of n bits is the start of 2^(16 - n) of the words of 16 bits.
        let words_taken = counts.iter().fold(0, |taken, &count| 2 * taken + u32::from(count));
        let mut symbols = [0; 256];
        symbols[..used.len()].copy_from_slice(used);
        (words_taken < 1 << LENGTHS).then_some(Self { counts, symbols })
    }

    /// Each code with its length and its symbol, the shortest first.
    pub fn each(&self) -> impl Iterator<Item = (u16, u8, u8)> {
        let lengths =
            (1..).zip(self.counts).flat_map(|(length, count)| std::iter::repeat_n(length, count.into()));
        lengths.zip(self.symbols).scan(0u32, |words_taken, (length, symbol): (u8, u8)| {
            let spare_bits = LENGTHS as u8 - length;
            let code = (*words_taken >> spare_bits) as u16;
            *words_taken += 1 << spare_bits;
            Some((code, length, symbol))
        })
    }
}

/// The bytes of counts and symbols in the table that `bytes` starts with.
pub(super) fn table_length(bytes: &[u8]) -> Option<usize> {
    let symbols: usize = bytes.get(..LENGTHS)?.iter().map(|&count| usize::from(count)).sum();
    (symbols <= 256).then_some(LENGTHS + symbols)
}

/// The example tables of the standard (ITU-T T.81, annex K), which a Motion JPEG frame leaves out.
pub(super) const STANDARD_TABLES: [[Option<&[u8]>; 4]; 2] =
    [[Some(LUMA_DC), Some(CHROMA_DC), None, None], [Some(LUMA_AC), Some(CHROMA_AC), None, None]];

const LUMA_DC: &[u8] = b"\
    \x00\x01\x05\x01\x01\x01\x01\x01\x01\x00\x00\x00\x00\x00\x00\x00\
    \x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b";

const LUMA_AC: &[u8] = b"\
    \x00\x02\x01\x03\x03\x02\x04\x03\x05\x05\x04\x04\x00\x00\x01\x7d\
    \x01\x02\x03\x00\x04\x11\x05\x12\x21\x31\x41\x06\x13\x51\x61\x07\x22\x71\x14\x32\x81\x91\xa1\x08\
    \x23\x42\xb1\xc1\x15\x52\xd1\xf0\x24\x33\x62\x72\x82\x09\x0a\x16\x17\x18\x19\x1a\x25\x26\x27\x28\
    \x29\x2a\x34\x35\x36\x37\x38\x39\x3a\x43\x44\x45\x46\x47\x48\x49\x4a\x53\x54\x55\x56\x57\x58\x59\
    \x5a\x63\x64\x65\x66\x67\x68\x69\x6a\x73\x74\x75\x76\x77\x78\x79\x7a\x83\x84\x85\x86\x87\x88\x89\
    \x8a\x92\x93\x94\x95\x96\x97\x98\x99\x9a\xa2\xa3\xa4\xa5\xa6\xa7\xa8\xa9\xaa\xb2\xb3\xb4\xb5\xb6\
    \xb7\xb8\xb9\xba\xc2\xc3\xc4\xc5\xc6\xc7\xc8\xc9\xca\xd2\xd3\xd4\xd5\xd6\xd7\xd8\xd9\xda\xe1\xe2\
    \xe3\xe4\xe5\xe6\xe7\xe8\xe9\xea\xf1\xf2\xf3\xf4\xf5\xf6\xf7\xf8\xf9\xfa";

const CHROMA_DC: &[u8] = b"\
    \x00\x03\x01\x01\x01\x01\x01\x01\x01\x01\x01\x00\x00\x00\x00\x00\
    \x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b";

const CHROMA_AC: &[u8] = b"\
    \x00\x02\x01\x02\x04\x04\x03\x04\x07\x05\x04\x04\x00\x01\x02\x77\
    \x00\x01\x02\x03\x11\x04\x05\x21\x31\x06\x12\x41\x51\x07\x61\x71\x13\x22\x32\x81\x08\x14\x42\x91\
    \xa1\xb1\xc1\x09\x23\x33\x52\xf0\x15\x62\x72\xd1\x0a\x16\x24\x34\xe1\x25\xf1\x17\x18\x19\x1a\x26\
    \x27\x28\x29\x2a\x35\x36\x37\x38\x39\x3a\x43\x44\x45\x46\x47\x48\x49\x4a\x53\x54\x55\x56\x57\x58\
    \x59\x5a\x63\x64\x65\x66\x67\x68\x69\x6a\x73\x74\x75\x76\x77\x78\x79\x7a\x82\x83\x84\x85\x86\x87\
    \x88\x89\x8a\x92\x93\x94\x95\x96\x97\x98\x99\x9a\xa2\xa3\xa4\xa5\xa6\xa7\xa8\xa9\xaa\xb2\xb3\xb4\
    \xb5\xb6\xb7\xb8\xb9\xba\xc2\xc3\xc4\xc5\xc6\xc7\xc8\xc9\xca\xd2\xd3\xd4\xd5\xd6\xd7\xd8\xd9\xda\
    \xe2\xe3\xe4\xe5\xe6\xe7\xe8\xe9\xea\xf2\xf3\xf4\xf5\xf6\xf7\xf8\xf9\xfa";
