// Rust's filter().collect(), Vec::retain and String::push, on conditions that are a coin toss.
use std::hint::black_box;

#[inline(never)]
fn evens(words: &[u32]) -> Vec<u32> {
    words.iter().copied().filter(|word| word % 2 == 0).collect()
}

#[inline(never)]
fn keep_small(words: &mut Vec<u32>) {
    words.retain(|&word| word < 1 << 31);
}

#[inline(never)]
fn letters(bytes: &[u8]) -> String {
    let mut text = String::new();
    for byte in bytes.iter().map(|byte| byte % 128) {
        if byte.is_ascii_alphabetic() {
            text.push(byte as char);
        }
    }
    text
}

fn main() {
    let name = std::env::args().nth(1).expect("give the name of a file of random bytes");
    let bytes = std::fs::read(name).expect("cannot read it");
    let chunks = bytes.chunks_exact(4);
    let words: Vec<u32> = chunks.map(|c| u32::from_le_bytes([c[0], c[1], c[2], c[3]])).collect();
    let mut sum = 0u64;
    for _ in 0..40 {
        let mut kept = evens(black_box(&words));
        keep_small(&mut kept);
        let text = letters(black_box(&bytes));
        sum = sum.wrapping_mul(33) ^ (kept.len() + text.len()) as u64 ^ kept[kept.len() / 2] as u64;
    }
    println!("{sum:x}");
}
