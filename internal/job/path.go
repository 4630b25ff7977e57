package job

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// MaxDecodings is how many layers of percent-encoding are looked through. No
// real path has more, and one that does is refused.
const MaxDecodings = 5

var (
	errAbsolute = errors.New("must be relative to the API's url, such as /contacts/42: a job cannot choose the host")
	errClimbs   = errors.New(`must stay under the API's url: ".." is not allowed as a segment, encoded or not`)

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
	plain, err := plainest(path)
	if err != nil {
		return err
	}
	plain = strings.TrimSpace(plain)
	if strings.HasPrefix(plain, "//") || !strings.HasPrefix(plain, "/") && startsWithScheme.MatchString(plain) {
		return errAbsolute
	}
	return nil
}

// plainest returns a path as the most lenient chain of servers would read it,
// or an error if it then climbs.
func plainest(path string) (string, error) {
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
			return "", errClimbs
		}
	}
	return path, nil
}

// escapedAt returns the byte that a %XX at s[i] stands for.
func escapedAt(s string, i int) (byte, bool) {
	if s[i] != '%' || i+3 > len(s) {
		return 0, false
	}
	b, err := strconv.ParseUint(s[i+1:i+3], 16, 8)
	return byte(b), err == nil
}

// Unescape decodes each %XX and leaves any other percent sign alone.
func Unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		b, ok := escapedAt(s, i)
		if ok {
			i += 2
		} else {
			b = s[i]
		}
		out = append(out, b)
	}
	return string(out)
}

// escape encodes what cannot stand in a URL, and keeps each %XX as it is.
func escape(s string) string {
	out := make([]byte, 0, len(s))
	for i := range len(s) {
		_, escaped := escapedAt(s, i)
		if escaped || isAlphanumeric(rune(s[i])) || strings.IndexByte("-._~!$&'()*+,;=:@/?[]", s[i]) >= 0 {
			out = append(out, s[i])
		} else {
			out = fmt.Appendf(out, "%%%02X", s[i])
		}
	}
	return string(out)
}

// Escape encodes text so that it is one path segment or one query value.
func Escape(text string) string {
	// Every server reads %20 as a space; not all read + as one.
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
}

// URL returns where the job's call goes: base's path and query, each followed
// by the job's. A job cannot set a parameter that base has, since that may be
// a credential. The error is of type *Error, and never repeats base.
func (j *Job) URL(base *url.URL) (*url.URL, error) {
	if err := checkPath(j.Path); err != nil {
		return nil, fault("path", "%v", err)
	}
	path, query, _ := strings.Cut(j.Path, "?")
	u := *base
	u.Fragment = ""
	u.RawFragment = ""
	if path != "" {
		u.RawPath = strings.TrimRight(base.EscapedPath(), "/") + "/" + escape(strings.TrimPrefix(path, "/"))
		u.Path = Unescape(u.RawPath)
	}
	var pairs []string
	if query != "" {
		pairs = strings.Split(escape(query), "&")
	}
	for _, p := range j.Query {
		pairs = append(pairs, Escape(p.Name)+"="+Escape(p.Value))
	}
	if base.RawQuery != "" {
		fixed := base.Query()
		for _, pair := range pairs {
			name, _, _ := strings.Cut(pair, "=")
			name = Unescape(name)
			if fixed.Has(name) {
				return nil, fault("query."+excerpt(name), "is set by the API's url, and a job cannot change it")
			}
		}
		pairs = append([]string{base.RawQuery}, pairs...)
	}
	u.RawQuery = strings.Join(pairs, "&")
	return &u, nil
}

// Under reports whether u has base's scheme, host and port, and a path that is
// base's or lies below it.
func Under(base, u *url.URL) bool {
	if !strings.EqualFold(u.Scheme, base.Scheme) || !strings.EqualFold(u.Hostname(), base.Hostname()) ||
		port(u) != port(base) || u.Opaque != "" || u.User != nil && u.User.String() != base.User.String() {
		return false
	}
	rest, ok := strings.CutPrefix(u.EscapedPath(), strings.TrimRight(base.EscapedPath(), "/"))
	if !ok || rest != "" && rest[0] != '/' {
		return false
	}
	_, err := plainest(rest)
	return err == nil
}

func port(u *url.URL) string {
	if strings.EqualFold(u.Scheme, "https") {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}
