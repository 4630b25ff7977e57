package yamldoc

import "testing"

func TestAColonInsideAWordIsText(t *testing.T) {
	for text, want := range map[string]string{
		"a: {scopes: [read:user, repo]}":        `{"a":{"scopes":["read:user","repo"]}}`,
		"a: {Ref: AWS::Region}":                 `{"a":{"Ref":"AWS::Region"}}`,
		"a: {aws:SourceArn: x, b: s3:*}":        `{"a":{"aws:SourceArn":"x","b":"s3:*"}}`,
		"a: {url: http://host:8080/v1}":         `{"a":{"url":"http://host:8080/v1"}}`,
		`{"a":"b:c", 'd': 'e:f'} # g:h`:         `{"a":"b:c","d":"e:f"}`,
		"a: |\n  b:c\nd: e:f":                   `{"a":"b:c\n","d":"e:f"}`,
		"a: {b:1, c: {d:e}}":                    `{"a":{"b":1,"c":{"d":"e"}}}`,
		"a: {b: 1, # why\n  c:2}":               `{"a":{"b":1,"c":2}}`,
		"a: \"" + colonStandIn + "\"\nb: [c:d]": `{"a":"` + colonStandIn + `","b":["c:d"]}`,
	} {
		if got := string(parse(t, text).JSON()); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
