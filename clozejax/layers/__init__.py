"""The parts that encoders are made of. They know nothing of files, losses or meshes."""
