#[inline(never)]
fn pad(size: u32) -> u32 {
    if size & 7 != 0 { (size | 7).wrapping_add(1) } else { size }
}

fn main() {
    let seed = std::env::args().count() as u32;
    let sizes: Vec<u32> = (seed..1000).map(|n| pad(n.wrapping_mul(2654435761))).collect();
    println!("{}", sizes.iter().fold(0u32, |sum, size| sum.rotate_left(5) ^ size));
}
