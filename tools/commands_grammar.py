"""The sentences of the `commands` corpus."""

import numpy as np

DIGITS = "zero|one|two|three|four|five|six|seven|eight|nine"
RULES = {
    "SENTENCE": (
        "turn STATE the ROOM DEVICE|set the ROOM DEVICE to NUMBER|move DIRECTION NUMBER UNIT"
        "|go DIRECTION then DIRECTION NUMBER UNIT|call DIGIT DIGIT DIGIT DIGIT DIGIT"
        "|dial DIGIT DIGIT DIGIT DIGIT DIGIT DIGIT DIGIT|set timer for NUMBER TIME"
        "|play track NUMBER in the ROOM|add NUMBER and NUMBER|stop the DEVICE in NUMBER TIME"
        "|code DIGIT DIGIT DIGIT then NUMBER"
    ),
    "STATE": "on|off|up|down",
    "ROOM": "kitchen|hall|garden|office|bedroom",
    "DEVICE": "light|fan|heater|radio|alarm",
    "DIRECTION": "left|right|up|down|forward|back",
    "UNIT": "steps|meters|feet",
    "TIME": "seconds|minutes|hours",
    "NUMBER": "TEEN|TENS|TENS NONZERO|NONZERO hundred TEEN|NONZERO hundred TENS NONZERO",
    "TEEN": "ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen",
    "TENS": "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety",
    "DIGIT": DIGITS,
    "NONZERO": DIGITS.removeprefix("zero|"),
}


def sample_sentence(rng: np.random.Generator, symbol: str = "SENTENCE") -> str:
    """Expand `symbol`, choosing uniformly among the alternatives of each rule."""
    if symbol not in RULES:
        return symbol
    choices = RULES[symbol].split("|")
    return " ".join(sample_sentence(rng, part) for part in rng.choice(choices).split())
