package rules

// A keyTree is the ways in which a domain's descriptors nest their keys, whatever
// their values. A descriptor whose keys are no path in it can never match.
type keyTree map[string]keyTree

// add merges in the keys of l, and of the levels below it.
func (t keyTree) add(l *level) {
	for entry, n := range l.exact {
		if t[entry.Key] == nil {
			t[entry.Key] = keyTree{}
		}
		t[entry.Key].add(n.below)
	}
}

// uses reports whether key is anywhere in the tree.
func (t keyTree) uses(key string) bool {
	for name, below := range t {
		if name == key || below.uses(key) {
			return true
		}
	}
	return false
}

// knows reports whether d's keys are a path from the top of the tree.
func (t keyTree) knows(d Descriptor) bool {
	for _, e := range d {
		t = t[e.Key]
	}
	return t != nil
}

// split finds the descriptors in a list with no separators. Read as one descriptor,
// a list that matches nothing would escape every limit. So each is the longest run
// of entries that the rules decide, or else one entry. A key that the rules nest
// there, and that could not begin a descriptor, stays with it whatever its value.
func (t keyTree) split(top *level, entries Descriptor) []Descriptor {
	var descriptors []Descriptor
	for len(entries) > 0 {
		n := max(1, top.decides(entries))
		for n < len(entries) && t[entries[n].Key] == nil && t.knows(entries[:n+1]) {
			n++
		}
		descriptors = append(descriptors, entries[:n])
		entries = entries[n:]
	}
	return descriptors
}

// decides returns the length of the longest start of entries that has a rule or an
// exemption, or zero. A nil level decides nothing.
func (l *level) decides(entries Descriptor) int {
	longest := 0
	for i := 0; l != nil && i < len(entries); i++ {
		n := l.find(entries[i])
		if n == nil {
			break
		}
		if n.rule != nil || len(n.below.exact) == 0 {
			longest = i + 1
		}
		l = n.below
	}
	return longest
}
