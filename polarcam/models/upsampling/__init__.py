"""The last step of learned upsampling: a cubic read of the Stokes values, times the shading that a network predicts."""
