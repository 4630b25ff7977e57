package cfnyaml

import (
	"encoding/json"
	"testing"

	"github.com/goccy/go-yaml"
)

func TestAColonInsideAWordIsText(t *testing.T) {
	for text, want := range map[string]string{
		"a: {Action: [kms:Decrypt, s3:*]}":     `{"a":{"Action":["kms:Decrypt","s3:*"]}}`,
		"a: {Ref: AWS::Region}":                `{"a":{"Ref":"AWS::Region"}}`,
		"a: {aws:SourceArn: [arn:x:*:/y/*:*]}": `{"a":{"aws:SourceArn":["arn:x:*:/y/*:*"]}}`,
		"a: {url: http://host:8080/v1}":        `{"a":{"url":"http://host:8080/v1"}}`,
		`{"a":"b:c", 'd': 'e:f'} # g:h`:        `{"a":"b:c","d":"e:f"}`,
		"a: |\n  b:c\nd: e:f":                  `{"a":"b:c\n","d":"e:f"}`,
	} {
		fields, err := Parse([]byte(text))
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		var value any
		err = yaml.NodeToValue(fields, &value)
		got, _ := json.Marshal(value)
		if err != nil || string(got) != want {
			t.Errorf("%s: got %s and %v, want %s", text, got, err, want)
		}
	}
}
