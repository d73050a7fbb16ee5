<?xml version="1.0" encoding="UTF-8"?>
<!-- No search for cameras on the network, and no log file (level 5 is off). Warnings (level 2) go to the console. -->
<Config>
    <Log>
        <FileLogLevel>5</FileLogLevel>
        <ConsoleLogLevel>2</ConsoleLogLevel>
    </Log>
    <Device>
        <EnumerateNetDevice>false</EnumerateNetDevice>
    </Device>
</Config>
