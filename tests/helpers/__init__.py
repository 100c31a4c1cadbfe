"""Assertions, fakes and test bodies that several test modules use."""
