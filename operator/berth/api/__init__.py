"""Models of Berth's own objects, and of the parts of core objects that it reads."""
