"""What every layer needs: errors, units, the environment and leased folders."""
