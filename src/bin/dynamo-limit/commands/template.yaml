AWSTemplateFormatVersion: "2010-09-09"
Description: A table for tower-dynamo-limit, with IAM policies for the app and for its operators

Resources:
  RateLimitTable:
    Type: AWS::DynamoDB::Table
    # It holds customers' limits, what they have paid for, and the audit trail.
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      TableName: "@TABLE@"
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - AttributeName: pk
          AttributeType: S
        - AttributeName: sk
          AttributeType: S
      KeySchema:
        - AttributeName: pk
          KeyType: HASH
        - AttributeName: sk
          KeyType: RANGE
      TimeToLiveSpecification:
        AttributeName: ttl
        Enabled: true
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true

  RateLimitAppPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Limit requests with the table @TABLE@
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Resource: !GetAtt RateLimitTable.Arn
            Action:
@APP@

  RateLimitOperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Inspect and change the limits in the table @TABLE@
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Resource: !GetAtt RateLimitTable.Arn
            Action:
@OPERATOR@

Outputs:
  TableName:
    Value: !Ref RateLimitTable
  AppPolicyArn:
    Value: !Ref RateLimitAppPolicy
  OperatorPolicyArn:
    Value: !Ref RateLimitOperatorPolicy
