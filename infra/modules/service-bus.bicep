// A topic for each owner that takes messages. A test holds it to topology.py.
param name string
param location string
param tags object
param principalId string
param units int

var owners = ['agenthost', 'channels', 'environment', 'events', 'knowledge', 'orchestrator']
var roles = loadJsonContent('../roles.json')
var sender = subscriptionResourceId('Microsoft.Authorization/roleDefinitions', roles['Azure Service Bus Data Sender'])
var receiver = subscriptionResourceId(
  'Microsoft.Authorization/roleDefinitions',
  roles['Azure Service Bus Data Receiver']
)
// The host renews a lock for as long as its invocation runs, so a short one only hastens recovery.
var lockDuration = 'PT1M'
var maxDeliveryCount = 10

resource namespace 'Microsoft.ServiceBus/namespaces@2021-11-01' = {
  name: name
  location: location
  tags: tags
  sku: units == 0 ? { name: 'Standard' } : { name: 'Premium', capacity: units }
  properties: { disableLocalAuth: true }
}

resource deadLetters 'Microsoft.ServiceBus/namespaces/queues@2021-11-01' = {
  parent: namespace
  name: 'dead-letters'
  properties: { lockDuration: lockDuration, maxDeliveryCount: maxDeliveryCount }
}

resource commands 'Microsoft.ServiceBus/namespaces/queues@2021-11-01' = {
  parent: namespace
  name: 'commands'
  properties: {
    lockDuration: lockDuration
    maxDeliveryCount: maxDeliveryCount
    deadLetteringOnMessageExpiration: true // a sender can give its command a time to live
    forwardDeadLetteredMessagesTo: deadLetters.name
  }
}

resource topics 'Microsoft.ServiceBus/namespaces/topics@2021-11-01' = [
  for owner in owners: {
    parent: namespace
    name: owner
    properties: { maxSizeInMegabytes: 5120 }
  }
]

resource subscriptions 'Microsoft.ServiceBus/namespaces/topics/subscriptions@2021-11-01' = [
  for (owner, index) in owners: {
    parent: topics[index]
    name: owner
    properties: {
      requiresSession: true
      lockDuration: lockDuration
      maxDeliveryCount: maxDeliveryCount
      forwardDeadLetteredMessagesTo: deadLetters.name
    }
  }
]

// On the namespace, as it holds the reply queues too. The app cannot read those.
resource sending 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: namespace
  name: guid(namespace.id, principalId, sender)
  properties: { principalId: principalId, principalType: 'ServicePrincipal', roleDefinitionId: sender }
}

resource receivingMessages 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for (owner, index) in owners: {
    scope: subscriptions[index]
    name: guid(subscriptions[index].id, principalId, receiver)
    properties: { principalId: principalId, principalType: 'ServicePrincipal', roleDefinitionId: receiver }
  }
]

resource receivingCommands 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: commands
  name: guid(commands.id, principalId, receiver)
  properties: { principalId: principalId, principalType: 'ServicePrincipal', roleDefinitionId: receiver }
}

resource receivingDeadLetters 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: deadLetters
  name: guid(deadLetters.id, principalId, receiver)
  properties: { principalId: principalId, principalType: 'ServicePrincipal', roleDefinitionId: receiver }
}

output id string = namespace.id
output host string = split(split(namespace.properties.serviceBusEndpoint, '/')[2], ':')[0]
