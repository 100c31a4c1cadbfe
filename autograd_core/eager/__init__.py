"""Support for eager execution: conversion, promotion, fast paths, errors and random numbers."""
