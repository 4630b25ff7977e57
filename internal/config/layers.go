package config

import "github.com/sluice/sluice/internal/config/yamldoc"

// layers holds one place in the user's file, and the same place in the API's preset.
// What the user wrote overrides the preset.
type layers struct{ user, preset yamldoc.Node }

// field descends to the named field in both layers.
func (l layers) field(name string) layers {
	return layers{user: l.user.Get(name), preset: l.preset.Get(name)}
}

// effective returns the user's node, unless only the preset has one.
func (l layers) effective() yamldoc.Node {
	if l.preset.Written() && !l.user.Written() {
		return l.preset
	}
	return l.user
}

// get returns the effective node of the named field.
func (l layers) get(name string) yamldoc.Node {
	return l.field(name).effective()
}

// checkFields records a mistake for each field that is not among known.
func (l layers) checkFields(known ...string) (allKnown bool) {
	return checkFields(l.preset, known...) && checkFields(l.user, known...)
}
