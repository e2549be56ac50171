"""Detection and classification of an instrument's faults, after ROAD (Mesarcik et al., A&A 680, A74)."""
