package main

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAnEditedTemplateIsRead(t *testing.T) {
	const edited = `# Ours.
---
Parameters:
  Zones: {Default: [a, b]}
  Usual: &usual {Type: Number, Default: 1}
  FunctionTimeout:
    <<: *usual
    Default: 45
Globals:
  Function:
    Environment:
      Variables:
        A: !Ref AWS::Region
        B: {Ref: AWS::Region}
        C: !If [Private, !GetAtt Queue.Arn, !Ref AWS::NoValue]
        D: !Sub
          - ${x}:y
          - {x: !Ref Table}
        E: '{{resolve:ssm:name}}'
        F:
          Fn::ImportValue: !Sub "${AWS::StackName}-url"
        G: !Sub |
          text
        H:
        I: !GetAZs ""
Resources:
  Policy: {Action: [kms:Decrypt, sqs:*], Condition: {ArnLike: {aws:SourceArn: !Sub "arn:${AWS::Partition}:*"}}}
`
	for _, text := range []string{edited, "\ufeff" + strings.ReplaceAll(edited, "\n", "\r\n")} {
		template, err := parseTemplate([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		names := slices.Sorted(maps.Keys(template.Globals.Function.Environment.Variables))
		timeout := template.Parameters.FunctionTimeout.Default
		if strings.Join(names, "") != "ABCDEFGHI" || timeout != "45" {
			t.Errorf("read the variables %q and the timeout %s", names, timeout)
		}
	}
}

func TestATemplateThatCannotBeParsedIsOnlyWarnedOf(t *testing.T) {
	dir := t.TempDir()
	for file, text := range map[string]string{
		"sluice.yaml":   "apis: {books: {url: 'https://api.test', limits: [1/s], auth: {bearer: '${env:TOKEN}'}}}",
		"template.yaml": "Zone: !Select [0, !GetAZs ]",
	} {
		if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	risks, warnErr := warnings(dir)
	err := errors.Join(check(dir), warnErr)
	if err != nil || len(risks) != 1 || !strings.Contains(risks[0], "were not checked") {
		t.Errorf("got %q, %v", risks, err)
	}
}
