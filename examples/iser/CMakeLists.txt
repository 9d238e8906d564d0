# Only so that it is compiled with warnings, and linted: `run` builds its own.
add_library(iser_initiator OBJECT initiator.c)
