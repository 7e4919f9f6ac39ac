include $(shell cairn sdk)/mk/sdk.mk

$(call component,build/notes,notes.cpp)
$(call component,build/edu,edu.cpp)
