// The test programs share the precompiled headers of this one, which has no tests.
