package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestAnEditedTemplateIsRead(t *testing.T) {
	const edited = `# Ours.
---
Parameters:
  FunctionTimeout: {Type: Number, Default: "45"}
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
		timeout := fmt.Sprint(template.Parameters["FunctionTimeout"].Default)
		if strings.Join(names, "") != "ABCDEFGHI" || timeout != "45" {
			t.Errorf("read the variables %q and the timeout %s", names, timeout)
		}
	}
}
