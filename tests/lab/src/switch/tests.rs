use std::io::Read;
use std::time::{Duration, Instant};

use super::*;
use crate::until;

const PATIENCE: Duration = Duration::from_secs(30);
const BROADCAST: u8 = 0xff;
const ETHER_TYPE: u16 = 0x88b5;

struct Nic(UnixStream);

impl Nic {
    fn send(&self, to: u8, number: u32, bytes: usize) {
        let destination = if to == BROADCAST { [to; 6] } else { [2, 0, 0, 0, 0, to] };
        let mut frame =
            [&destination[..], &[0; 6], &ETHER_TYPE.to_be_bytes(), &number.to_be_bytes()].concat();
        frame.resize(bytes, 0);
        (&self.0).write_all(&[&(bytes as u32).to_be_bytes(), &frame[..]].concat()).unwrap();
    }

    fn receive(&self) -> u32 {
        let mut length = [0; 4];
        (&self.0).read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        (&self.0).read_exact(&mut frame).unwrap();
        u32::from_be_bytes(frame[14..18].try_into().unwrap())
    }
}

fn network(seed: u64) -> (Switch, [Nic; 3]) {
    let switch = Switch::new(Link::First, 3, seed).unwrap();
    let nics = [1, 2, 3].map(|node| Nic(switch.plug(node).unwrap()));
    nics.iter().for_each(|nic| nic.0.set_read_timeout(Some(PATIENCE)).unwrap());
    (switch, nics)
}

fn once_sent(switch: &Switch, from: usize, to: usize, frames: u64) -> Counters {
    until("the frames", || Ok(switch.counters(from, to)?.sent == frames)).unwrap();
    switch.counters(from, to).unwrap()
}

#[test]
fn unicast_reaches_one_and_broadcast_the_others() {
    let (_switch, [one, two, three]) = network(0);
    one.send(2, 10, 9014);
    one.send(BROADCAST, 11, 60);
    assert_eq!([two.receive(), two.receive(), three.receive()], [10, 11, 11]);
    two.send(1, 12, 60);
    assert_eq!(one.receive(), 12);
}

#[test]
fn a_cut_is_one_way_until_healed() {
    let (switch, [one, two, _]) = network(0);
    switch.cut(1, 2).unwrap();
    one.send(2, 1, 60);
    two.send(1, 2, 60);
    assert_eq!(one.receive(), 2);
    assert_eq!(once_sent(&switch, 1, 2, 1).dropped, 1);
    switch.heal();
    one.send(2, 3, 60);
    assert_eq!(two.receive(), 3);
}

#[test]
fn a_partition_keeps_only_links_within_a_group() {
    let (switch, nics) = network(0);
    switch.partition(&[&[1, 2], &[3]]).unwrap();
    nics.iter().for_each(|nic| nic.send(BROADCAST, 0, 60));
    let open = switch.links().filter(|&(from, to)| once_sent(&switch, from, to, 1).delivered == 1);
    assert_eq!(open.collect::<Vec<_>>(), [(1, 2), (2, 1)]);
}

#[test]
fn filters_spare_other_frames() {
    let (switch, [one, two, _]) = network(0);
    switch.add_rule(1, 2, Rule::cut().ether_type(0x0800)).unwrap();
    switch.add_rule(1, 2, Rule::cut().ether_type(ETHER_TYPE).above(100)).unwrap();
    one.send(2, 1, 101);
    one.send(2, 2, 100);
    assert_eq!(two.receive(), 2);
}

#[test]
fn loss_and_duplication_follow_the_seed() {
    let arrivals = |seed| {
        let (switch, [one, two, _]) = network(seed);
        switch.add_rule(1, 2, Rule::loss(100.0)).unwrap();
        switch.add_rule(1, 2, Rule::loss(30.0)).unwrap();
        switch.add_rule(1, 2, Rule::duplication(50.0)).unwrap();
        (0..1000).for_each(|number| one.send(2, number, 60));
        let counters = once_sent(&switch, 1, 2, 1000);
        assert!((250..350).contains(&counters.dropped), "{counters:?}");
        assert!((950..1150).contains(&counters.delivered), "{counters:?}");
        (0..counters.delivered).map(|_| two.receive()).collect::<Vec<_>>()
    };
    assert_eq!(arrivals(1), arrivals(1));
    assert_ne!(arrivals(1), arrivals(2));
}

#[test]
fn delay_holds_frames_and_jitter_reorders_them() {
    let (switch, [one, two, _]) = network(0);
    let delay = Duration::from_millis(50);
    switch.add_rule(1, 2, Rule::delay(delay, delay)).unwrap();
    let began = Instant::now();
    (0..100).for_each(|number| one.send(2, number, 60));
    let mut numbers = vec![two.receive()];
    assert!(began.elapsed() >= delay);
    numbers.extend((1..100).map(|_| two.receive()));
    assert!(!numbers.is_sorted());
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..100));
}

#[test]
fn a_deaf_guest_keeps_a_burst_loses_the_rest_and_blocks_nobody() {
    let (switch, [one, two, three]) = network(0);
    (0..5000).for_each(|number| one.send(2, number, 1500));
    one.send(3, 7, 60);
    assert_eq!(three.receive(), 7);
    assert!(switch.counters(1, 2).unwrap().undeliverable > 0);
    (0..2500).for_each(|number| assert_eq!(two.receive(), number));
}

#[test]
fn a_capture_holds_even_dropped_frames_and_plays_back() {
    let (switch, [one, two, _]) = network(0);
    let file = tempfile::NamedTempFile::new().unwrap();
    switch.cut(1, 2).unwrap();
    switch.capture(&file).unwrap();
    one.send(2, 1, 60);
    once_sent(&switch, 1, 2, 1);
    switch.stop_capture().unwrap();
    let bytes = std::fs::read(&file).unwrap();
    assert_eq!(bytes[..8], [0xd4, 0xc3, 0xb2, 0xa1, 2, 0, 4, 0]);
    assert_eq!(bytes[32..46], [60, 0, 0, 0, 60, 0, 0, 0, 2, 0, 0, 0, 0, 2]);
    assert_eq!(bytes.len(), 24 + 16 + 60);

    let frames = read_capture(&file).unwrap();
    assert_eq!(frames, [&bytes[40..]]);
    switch.replay(1, 2, &frames[0]).unwrap();
    assert_eq!(two.receive(), 1);
}

#[test]
fn nonsense_is_refused() {
    let (switch, _) = network(0);
    assert!(matches!(switch.cut(1, 4), Err(Error::NoSuchNode { node: 4, .. })));
    assert!(matches!(switch.cut(2, 2), Err(Error::Invalid(_))));
    assert!(matches!(switch.add_rule(1, 2, Rule::loss(101.0)), Err(Error::Invalid(_))));
}
