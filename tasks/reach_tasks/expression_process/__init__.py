"""Child processes for expressions that may be costly, so that one past its budget ends only a child."""
