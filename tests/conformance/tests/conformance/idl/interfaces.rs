//! Traits, references and descriptions have the shape that programs and the ORB rely on.

use hidra_orb::{CallError, Error, Object, Reference, Skeleton};
use serde_json::json;

use crate::idl::bank::*;
use crate::idl::money::{self, Amount, Currency};

#[test]
fn a_description_has_all_that_is_inherited() {
    let interface = AccountRef::INTERFACE;
    assert_eq!(
        (interface.id, interface.name),
        ("IDL:bank.example/Bank/Account:1.0", "Bank::Account")
    );
    let bases = [NamedRef::INTERFACE, SourceRef::INTERFACE, SinkRef::INTERFACE];
    assert_eq!(interface.bases[..3], bases.map(|base| base.id));
    assert_eq!(interface.bases[3..], ["IDL:money.example/Money/Priced:1.0"]);
    assert_eq!(WideRef::INTERFACE.id, "IDL:bank.example/Bank/Wide:2.1");

    let [getter, setter, ping, audit, _, deposit, _, balance, ..] = interface.operations else {
        panic!()
    };
    assert_eq!(
        (getter.name, getter.is_local, getter.concurrent),
        ("_get_nickName", true, &[0, 6, 11][..])
    );
    assert_eq!((setter.name, setter.is_local, setter.is_oneway), ("_set_nickName", false, false));
    assert!(ping.is_oneway);
    assert_eq!((audit.concurrent, balance.concurrent), (&[7][..], &[3, 6, 7][..]));
    assert_eq!(
        deposit.signature,
        "void deposit(in Money::Amount amount, in string memo) raises (Frozen)"
    );
    assert_eq!(deposit.fingerprint, SinkRef::INTERFACE.operations[4].fingerprint);
}

struct Servant;

impl money::Priced for Servant {
    fn price(&self) -> Result<Amount, Error> {
        Ok(Amount { minor_units: 1, currency: Currency::Euro })
    }
}

#[test]
fn a_servant_has_a_skeleton() {
    fn interface<R: Skeleton<S>, S>(_: S) -> &'static str {
        R::INTERFACE.name
    }
    assert_eq!(interface::<money::PricedRef, _>(Servant), "Money::Priced");
}

#[test]
fn a_reference_widens_and_its_stubs_borrow() {
    let account = AccountRef::nil();
    assert!(NamedRef::from(account.clone()).is_nil() && Object::from(account.clone()).is_nil());
    let amount = Amount { minor_units: 1, currency: Currency::Euro };
    assert!(matches!(account.deposit(&amount, "rent"), Err(CallError::System(_))));
    let reply: Result<account::SplitReply, Error> = account.to_async().split(2, &[]).wait();
    assert!(reply.is_err());
}

#[test]
fn exceptions_convert_and_keep_their_names() {
    let raised: CallError<source::WithdrawError> = money::Unknown.into();
    let CallError::Raised(error) = raised else { panic!() };
    assert_eq!(error, source::WithdrawError::MoneyUnknown(money::Unknown));
    assert_eq!(serde_json::to_value(error).unwrap(), json!({"Money::Unknown": null}));

    let error = account::SetRateError::from(Unknown { confidence: 0.5 });
    assert_eq!(serde_json::to_value(&error).unwrap(), json!({"Unknown": {"confidence": 0.5}}));
    assert_eq!(
        Box::<dyn std::error::Error>::from(error).to_string(),
        "Unknown { confidence: 0.5 }"
    );
}

#[test]
fn arguments_are_read_from_a_tuple_or_by_name() {
    let amount = Amount { minor_units: 7, currency: Currency::Euro };
    let bytes = postcard::to_stdvec(&(&amount, "rent")).unwrap();
    let arguments: sink::DepositArguments = postcard::from_bytes(&bytes).unwrap();
    assert_eq!((arguments.amount, &*arguments.memo), (amount, "rent"));

    let read = serde_json::from_value::<account::SplitArguments>;
    assert_eq!(read(json!({"ways": 2, "parts": []})).unwrap().ways, 2);
    assert!(read(json!({"ways": 2, "parts": [], "rest": 1})).is_err());

    let reply = account::NextReply { return_value: true, result: 4 };
    assert_eq!(serde_json::to_value(reply).unwrap(), json!({"return_value": true, "result": 4}));
}
