// Package spell suggests what a mistyped name was meant to be.
package spell

import (
	"fmt"
	"strings"

	"github.com/hbollon/go-edlib"
)

const (
	// maxWord bounds the work done for one suggestion; no real name is longer.
	maxWord = 64
	// maxEdits is the most typos that a name may have, however long it is.
	maxEdits = 3
	// minFinalPart is the shortest final part of a name that is suggested by itself.
	// It lets base_url suggest url, but not custom_id suggest id.
	minFinalPart = 3
	// maxListed is how many known names fit in a message.
	maxListed = 25
)

// Hint ends the refusal of an unknown word. It suggests the nearest known word
// or, if none is near, lists them.
func Hint(word string, known []string) string {
	nearest := Nearest(word, known)
	if nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(known) == 0 {
		return "there are none"
	}
	var names []string
	for _, name := range known[:min(len(known), maxListed)] {
		names = append(names, fmt.Sprintf("%.*s", maxWord, name))
	}
	hint := "choose from " + strings.Join(names, ", ")
	more := len(known) - maxListed
	if more > 0 {
		hint += fmt.Sprintf(" and %d more", more)
	}
	return hint
}

// Nearest returns the known word that word is most likely a typo for, ignoring
// letter case and separators. Ties go to the earlier one. It returns "" if none
// is near, since a far-fetched suggestion leads the user astray.
func Nearest(word string, known []string) string {
	typed := normalize(word)
	finalPart := word[strings.LastIndexAny(word, "_- ")+1:]
	var nearest string
	var least int
	for _, candidate := range known {
		score, near := distance(typed, normalize(candidate))
		if !near && len(finalPart) >= minFinalPart && strings.EqualFold(finalPart, candidate) {
			near = true
		}
		if near && (nearest == "" || score < least) {
			nearest = candidate
			least = score
		}
	}
	return nearest
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// normalize drops the letter case and the separators, which are not counted as typos.
func normalize(word string) []rune {
	return []rune(separators.Replace(strings.ToLower(word[:min(len(word), maxWord)])))
}

// distance scores two for each edit. Words are near if at most a third of the letters
// differ, or if they share a stem, which scores between one typo and two.
func distance(a, b []rune) (score int, near bool) {
	typos := edits(string(a), string(b))
	if shareStem(a, b) {
		return min(2*typos, 3), true
	}
	return 2 * typos, typos <= maxEdits && 3*typos <= max(len(a), len(b))
}

// shareStem reports whether the longer word starts with most of the shorter, as
// "retries" does with "retry", or ends in it, as "max_timeout" does.
func shareStem(a, b []rune) bool {
	if len(a) > len(b) {
		return shareStem(b, a)
	}
	common := 0
	for common < len(a) && a[common] == b[common] {
		common++
	}
	if common >= 3 && 4*common >= 3*len(a) {
		return true
	}
	return len(a) >= 4 && strings.HasSuffix(string(b), string(a))
}

// edits counts the insertions, deletions, substitutions and swaps of
// neighbours that turn a into b.
func edits(a, b string) int {
	return edlib.OSADamerauLevenshteinDistance(a, b)
}

// OneTypo reports whether a single typo turns a into b.
func OneTypo(a, b string) bool {
	return max(len(a), len(b)) <= maxWord && edits(a, b) == 1
}
