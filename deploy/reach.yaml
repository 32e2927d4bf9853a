# The example fleet. compose.yaml and kubernetes.yaml are written from it, in this folder, by:
#   reach deploy compose agents:Greeter --out . --name reach
#   reach deploy kubernetes agents:Greeter --out .
agents:
  - agent_id: weather-bot
    name: 天气查询助手
    endpoint: http://weather.example.com/run
    headers: {Authorization: {env: REACH_AGENT_WEATHER_KEY}}
    timeout_ms: 10000
    capabilities: [weather.query]
routes:
  - capability: greet
    targets: [greeter]
workflows:
  morning:
    steps:
      - {id: weather, capability: weather.query, inputs: {city: params.city}}
      - {id: greet, capability: greet, depends_on: [weather], inputs: {name: params.name}}
