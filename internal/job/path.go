package job

import (
	"errors"
	"regexp"
	"strings"
)

// MaxDecodings is how many layers of percent-encoding are looked through. No
// real path has more, and one that does is refused.
const MaxDecodings = 5

var (
	errAbsolute      = errors.New("must be relative to the API's url, such as /contacts/42: a job cannot choose the host")
	errParentSegment = errors.New(`must stay under the API's url: ".." is not allowed as a segment, encoded or not`)

	// A colon alone is ordinary, as in "documents:batchGet".
	startsWithScheme = regexp.MustCompile(`(?i)^(https?:|[a-z][a-z0-9+.-]*:/)`)

	// lookalikes are what some servers take for a dot or a slash: the backslash,
	// forms that Unicode normalisation folds, overlong UTF-8 and IIS's %u.
	lookalikes = strings.NewReplacer(
		`\`, "/", "／", "/", "＼", "/", "\xc0\xaf", "/", "\xe0\x80\xaf", "/", "\xc1\x9c", "/",
		"%u002f", "/", "%u005c", "/", "%u2215", "/", "%u002F", "/", "%u005C", "/",
		"．", ".", "․", ".", "﹒", ".", "‥", "..", "\xc0\xae", ".", "\xe0\x80\xae", ".", "%u002e", ".", "%u002E", ".",
	)
)

func checkPath(path string) error {
	if strings.TrimSpace(path) == "" {
		return errors.New("is required, such as /contacts/42")
	}
	if err := checkPrintable(path); err != nil {
		return err
	}
	path, _, _ = strings.Cut(path, "?")
	if strings.Contains(path, `\`) {
		return errors.New("must not hold a backslash: use / between segments, or %5C inside one")
	}
	normalized, err := normalizePath(path)
	if err != nil {
		return err
	}
	normalized = strings.TrimSpace(normalized)
	hasScheme := !strings.HasPrefix(normalized, "/") && startsWithScheme.MatchString(normalized)
	if hasScheme || strings.HasPrefix(normalized, "//") {
		return errAbsolute
	}
	return nil
}

// normalizePath returns a path as the most lenient chain of servers would read it. It
// fails if the path then has a ".." segment or a control character.
func normalizePath(path string) (string, error) {
	for layers := 0; ; layers++ {
		decoded := Unescape(lookalikes.Replace(path))
		if decoded == path {
			break
		}
		path = decoded
		if layers == MaxDecodings {
			return "", errors.New("is percent-encoded too many times over")
		}
	}

	if strings.ContainsFunc(path, func(c rune) bool { return c < ' ' || c == 0x7F }) {
		return "", errors.New("must not hold a control character, encoded or not")
	}
	for segment := range strings.SplitSeq(path, "/") {
		end := strings.IndexAny(segment, ";?#")
		if end >= 0 {
			segment = segment[:end]
		}
		if strings.TrimSpace(segment) == ".." {
			return "", errParentSegment
		}
	}
	return path, nil
}
