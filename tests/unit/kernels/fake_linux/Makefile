# A miniature of Linux's Makefile: the same targets, variables and files, in a fraction of a second.
srctree := $(CURDIR)
kbuild = cd $(O) && python3 -S $(srctree)/scripts/kbuild.py $(srctree)
objects := $(patsubst %.c,$(O)/%.o,$(wildcard kernel/*.c))

.PHONY: allnoconfig defconfig olddefconfig bzImage modules modules_install bindeb-pkg

allnoconfig defconfig olddefconfig modules_install:
	@$(kbuild) $@

$(O)/%.o: %.c
	@echo "  CC      $*.o"
	@mkdir -p $(@D)
	@cd $(O) && $(CC) -g $(KCPPFLAGS) $(KCFLAGS) -c $(srctree)/$< -o $@

bzImage: $(objects)
	@$(kbuild) $@ $^

modules:

bindeb-pkg: bzImage
	@$(kbuild) $@
