//! Constants have their values, and data survives both encodings or is refused.

use std::fmt::Debug;
use std::thread;

use hidra_orb::support::nested::MAX_DEPTH;
use hidra_orb::support::serde::{de::DeserializeOwned, Serialize};
use hidra_orb::{Array, BoundExceeded, BoundedString, BoundedVec};
use serde_json::{from_value, json, Value};

use crate::idl::names::r#type::{Match, Self_};
use crate::idl::types::*;

#[track_caller]
fn assert_travels<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, json: Value) {
    assert_eq!(postcard::from_bytes::<T>(&postcard::to_stdvec(&value).unwrap()).unwrap(), value);
    assert_eq!(serde_json::to_value(&value).unwrap(), json);
    assert_eq!(from_value::<T>(json).unwrap(), value);
}

#[track_caller]
fn assert_refused<T: DeserializeOwned + Debug>(json: Value, words: &str) {
    let message = from_value::<T>(json).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn constants() {
    assert_eq!((LEAST, MOST, MASK, COMPLEMENT), (i64::MIN, u64::MAX, 0xfff7, -6));
    assert_eq!((PRECEDENCE, SMALL, crate::idl::bank::BRANCH_COUNT), (5, 10, 3));
    assert_eq!((PI, THIRD, HUGE, WHOLE), (std::f64::consts::PI, 1.0 / 3.0, -1e300, 2.0));
    assert_eq!((QUOTE, EURO, TEXT, SHORT), ('\'', '€', "a\tbAA\"\\ ñ", "ññ"));
    assert_eq!((YES, SKY), (true, Colour::DarkBlue));
}

#[test]
fn json_keeps_the_spelling_of_the_idl() {
    let amount = crate::idl::money::Amount {
        minor_units: 5,
        currency: crate::idl::money::Currency::UsDollar,
    };
    assert_travels(amount, json!({"minorUnits": 5, "currency": "US_dollar"}));
    assert_travels([Self_::Self_, Self_::Move], json!(["self_", "move"]));
    assert_travels(
        Match {
            r#fn: 1,
            self_: 2,
            self_type: 3,
            super_: 4,
            crate_: 5,
            r#async: 6,
            r#gen: 7,
            r#struct: 8,
        },
        json!({"fn": 1, "self": 2, "Self_type": 3, "super": 4, "crate": 5, "async": 6, "gen": 7, "struct": 8}),
    );
    assert_refused::<Point>(json!({"x": 1, "y": 2, "z": 3}), "unknown field `z`");
}

#[test]
fn a_union_keeps_its_discriminator() {
    let grid: Grid = [[1, 2, 3], [4, 5, 6]];
    let cells = Shape::Cells { discriminator: -3, value: grid };
    let label = Shape::Label { discriminator: 99, value: "odd".into() };
    assert_eq!([&Shape::Side(7), &cells, &label].map(Shape::discriminator), [1, -3, 99]);
    assert_travels(Shape::Side(7), json!({"side": 7}));
    assert_travels(cells, json!({"cells": {"discriminator": -3, "value": grid}}));
    assert_travels(label, json!({"label": {"discriminator": 99, "value": "odd"}}));
    let unpainted = Paint::Default { discriminator: Colour::Green };
    assert_travels(unpainted, json!({"default": {"discriminator": "green"}}));
}

#[test]
fn a_discriminator_of_another_arm_is_refused() {
    assert_refused::<Shape>(json!({"cells": {"discriminator": 1}}), "does not select `cells`");
    assert_refused::<Shape>(json!({"label": {"discriminator": 2}}), "does not select `label`");
    assert_refused::<Paint>(json!({"default": {"discriminator": "red"}}), "does not select");
}

#[test]
fn bounds_hold_when_a_value_is_made_and_when_it_arrives() {
    let word = BoundedString::<4>::try_from("ññññ").unwrap();
    assert_eq!(BoundedString::<4>::try_from("abcde"), Err(BoundExceeded { length: 5, bound: 4 }));
    let mut phrases = Phrases::try_from(vec![vec![word]]).unwrap();
    assert_eq!(phrases.push(Vec::new()), Ok(()));
    assert_eq!(phrases.push(Vec::new()), Err(BoundExceeded { length: 3, bound: 2 }));
    assert_travels(phrases, json!([["ññññ"], []]));

    assert_refused::<Phrases>(json!([["abcde"]]), "exceeds the bound of 4");
    assert_refused::<Phrases>(json!([[], [], []]), "exceeds the bound of 2");
    assert!(postcard::from_bytes::<BoundedVec<u8, 2>>(&[3, 0, 0, 0]).is_err());
}

#[test]
fn a_long_array_has_exactly_its_length() {
    let page: Page = [7; 4096].into();
    assert_eq!(postcard::to_stdvec(&page).unwrap(), [7; 4096]);
    assert_travels(page, json!(vec![7; 4096]));
    assert_refused::<Array<u8, 33>>(json!(vec![0; 32]), "invalid length 32");
    assert_refused::<Array<u8, 33>>(json!(vec![0; 34]), "invalid length 34");
}

#[test]
fn recursion_is_bounded_in_both_directions() {
    let leaf = || Tree { children: Vec::new() };
    let tree = |depth| (1..depth).fold(leaf(), |child, _| Tree { children: vec![child] });
    let bytes = |depth: usize| [vec![1; depth - 1], vec![0]].concat();
    assert!(postcard::to_stdvec(&tree(MAX_DEPTH + 1)).is_err());
    assert!(postcard::from_bytes::<Tree>(&bytes(MAX_DEPTH + 1)).is_err());
    assert_eq!(postcard::to_stdvec(&tree(MAX_DEPTH)).unwrap(), bytes(MAX_DEPTH));
    assert_eq!(postcard::from_bytes::<Tree>(&bytes(MAX_DEPTH)).unwrap(), tree(MAX_DEPTH));

    let operands = vec![Expression::Number(1.5)].try_into().unwrap();
    assert_travels(
        Expression::Sum(Sum { operands }),
        json!({"sum": {"operands": [{"number": 1.5}]}}),
    );
}

#[test]
fn no_message_overflows_a_stack() {
    let read = || {
        let ones = vec![1; 1 << 20];
        assert!(postcard::from_bytes::<Tree>(&ones).is_err());
        assert!(postcard::from_bytes::<Heavy>(&ones).is_err());
        assert!(postcard::from_bytes::<Chain>(&[0, 1, b'a', 1].repeat(100_000)).is_err());
        assert!(postcard::from_bytes::<Expression>(&[0, 1].repeat(100_000)).is_err());
    };
    // Half of what Rust gives a thread.
    thread::Builder::new().stack_size(1 << 20).spawn(read).unwrap().join().unwrap();
}
