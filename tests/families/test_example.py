from harness.conformance import FamilyConformance


class TestHAT(FamilyConformance):
    family = "examples.hat:HAT"


class TestTransformer(FamilyConformance):
    family = "examples.transformer:Transformer"
    training_steps = 200
