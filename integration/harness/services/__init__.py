"""Other people's servers, run on loopback in place of the clouds. `fixtures` hands them to the tests."""
