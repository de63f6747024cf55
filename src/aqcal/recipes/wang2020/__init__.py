"""Wang, Lung and Liu (2020), Sensors 20(17), 5002: one forest corrects a PM2.5 network from its nearest stations."""
