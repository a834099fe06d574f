#[inline(never)]
fn scale(wide: bool, n: u32) -> u32 {
    n / if wide { 1000 } else { 1024 }
}

fn main() {
    let seed = std::env::args().count() as u32;
    let parts: Vec<u32> = (0..1000u32)
        .map(|n| scale(n % 3 == seed, n.wrapping_mul(2654435761)))
        .collect();
    println!("{}", parts.iter().fold(0u32, |sum, part| sum.rotate_left(5) ^ part));
}
