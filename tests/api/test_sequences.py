from examples import sequences, signatures


def test_the_sequence_example_predicts_per_sequence_and_per_step(api):
    result = sequences.run_example(api)
    assert result["faults_right"] >= 0.9
    assert result["degrees_off"] < 1


def test_the_signature_example_accepts_only_the_signer(api):
    verdicts = signatures.run_example(api)
    accepted = {name: verdict["genuine"] for name, verdict in verdicts.items()}
    assert accepted == {"own": True, "forged": False, "stranger": False}
    assert verdicts["own"]["score"] > verdicts["forged"]["score"]
