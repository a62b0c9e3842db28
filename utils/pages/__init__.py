"""All of Natural Questions that needs no model. A module is named like its twin for plain questions. No torch."""
