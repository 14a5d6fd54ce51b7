"""What mixtures and HMMs share: a family of observations under K hidden components or states."""
