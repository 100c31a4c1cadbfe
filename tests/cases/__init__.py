"""Tables of test cases that several test modules use."""
