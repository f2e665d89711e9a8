"""The joint law of the unknowns and the state, in two forms: on POD modes, and on INR codes."""
